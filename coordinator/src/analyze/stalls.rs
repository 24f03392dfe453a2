//! How long streams stood still, and how much of that others' prefill explains.

use super::evidence::{Evidence, share};
use crate::execute::CPU_PREFILL_TOKENS_PER_S;

/// Shares of the time that requests were open.
pub(super) struct Stalls {
    pub(super) explained: f64,
    pub(super) unexplained: f64,
}

impl Stalls {
    /// While one request waits for its first token, its prefill can hold up all the others.
    pub(super) fn of(evidence: &Evidence) -> Self {
        let others = u64::from(evidence.streams.saturating_sub(1));
        let mut beside_a_wait_ns = 0;
        for (_, second) in evidence.total.seconds.range(evidence.window.start as u32..) {
            beside_a_wait_ns += second
                .stalled_ns
                .min(second.waiting_ns.saturating_mul(others));
        }

        // A wait is prefill only as far as there were tokens to prefill, even on the slowest of
        // servers.
        let uncached = evidence.prompt_tokens() * (1.0 - evidence.cached_share().unwrap_or(0.0));
        let most_prefill_s =
            uncached * (evidence.started() * others) as f64 / CPU_PREFILL_TOKENS_PER_S;
        let explained_ns = beside_a_wait_ns.min((most_prefill_s * 1e9) as u64);

        let window = evidence.in_window();
        Self {
            explained: share(explained_ns, window.open_ns),
            unexplained: share(window.stalled_ns - explained_ns, window.open_ns),
        }
    }
}
