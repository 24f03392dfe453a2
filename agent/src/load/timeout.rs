//! When a request that is waited for ends by our doing. It knows no clock.

use std::time::Duration;

use tokenswarm_common::cause::{Cause, Failure};
use tokenswarm_common::units::nanos;

use super::open_request::OpenRequest;
use super::thread_stats::ThreadStats;
use crate::reply::Output;

/// The longest wait for a request's next token.
#[derive(Clone, Copy)]
pub(super) struct Timeout(pub(super) Duration);

impl Timeout {
    pub(super) fn deadline(self, request: &OpenRequest, stats: &ThreadStats) -> u64 {
        let timeout_at = request.waiting_since().saturating_add(nanos(self.0));
        timeout_at.min(stats.give_up_at(request))
    }

    /// For a request past its deadline. One that is given up after the window hasn't failed, and is
    /// left unfinished.
    pub(super) fn failure(
        self,
        request: &OpenRequest,
        output: &Output,
        stats: &ThreadStats,
        now: u64,
    ) -> Option<Failure> {
        let waited = self.0.as_secs_f64();
        let (cause, message) = if request.tokens.is_some() {
            (
                Cause::NextTokenTimeout,
                format!("no further token for {waited} s"),
            )
        } else if output.is_whole {
            (Cause::FirstTokenTimeout, format!("no reply in {waited} s"))
        } else {
            (
                Cause::FirstTokenTimeout,
                format!("no first token in {waited} s"),
            )
        };
        (now < stats.give_up_at(request)).then(|| Failure::new(cause, message))
    }
}
