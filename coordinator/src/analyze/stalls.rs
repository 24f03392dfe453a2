//! How long streams stood still, and how much of that others' prefill explains.

use tokenswarm_common::histogram::{Times, statistics};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::tally::{AFTER_WINDOW, Merge, Second, Series};
use tokenswarm_common::units::seconds;

use super::evidence::{Evidence, share};

use super::settling::Settling;
use crate::execute::CPU_PREFILL_TOKENS_PER_S;

/// A prefill may take this many times the quickest, for each token.
const PREFILL_ALLOWANCE: f64 = 1.3;
/// Attention doubles the time for a token at no shorter context than this.
const DOUBLING_CONTEXT: f64 = 30_000.0;

/// A gap is a stall if it is longer than this, and than so many usual ones.
const LEAST_STALL_MS: f64 = 1000.0;
const STALL_PAUSES: f64 = 5.0;
/// Steps also vary with the batch and its contexts, so their mean may be this many times their
/// median.
const STEP_SWING: f64 = 1.2;
/// In a shorter window, many gaps of an open loop's requests come after its end.
const LEAST_LIFETIMES: f64 = 2.0;
/// A server that puts prefill first may do a few in a row. A gap of more times the longest wait for
/// a first token is no prefill's.
const MOST_PREFILLS_IN_A_GAP: f64 = 2.0;

/// A second is frozen if the streams were stalled for this share of it.
const FROZEN_SHARE: f64 = 0.95;

/// Shares of the time that streams spent between their first token and their last.
pub(super) struct Stalls {
    pub(super) explained: f64,
    pub(super) unexplained: f64,
}

impl Stalls {
    pub(super) fn of(evidence: &Evidence) -> Self {
        let window = evidence.in_window();
        let decoding_ns = window.open_ns.saturating_sub(window.waiting_ns);
        // The agents also count a silence that never ends, which leaves no gap.
        let by_agents = share(window.stalled_ns, decoding_ns);

        let are_gaps_inside = !evidence.is_open()
            || Settling::of(evidence).is_none_or(|settling| settling.lifetimes > LEAST_LIFETIMES);
        // Only the agents know which gaps were steps that verified a long draft.
        let knows_gaps = evidence.counts.speculated == 0;
        let by_gaps = if are_gaps_inside && knows_gaps {
            in_gaps_over(evidence, 0.0)
        } else {
            0.0
        };
        let stalled = by_agents.max(by_gaps).min(1.0);
        let beside_prefill = share(most_beside_prefill_ns(evidence), decoding_ns);
        let too_long = in_gaps_over(evidence, longest_prefill_gap_ms(evidence))
            .min(if knows_gaps { 1.0 } else { stalled });
        // Prefill that made shorter gaps can't also account for the stalls.
        let delayed = stalled.max(beyond_the_usual_pause(evidence));
        let replicas = 0..evidence.server.replicas.len().max(1) as u32;
        let frozen_ns = replicas
            .map(|replica| frozen_ns(evidence, &evidence.measured.of_replica(replica)))
            .sum();
        let surely_not = share(frozen_ns, decoding_ns)
            .max(held_share(evidence))
            .max(too_long);
        let unexplained = (delayed - beside_prefill)
            .max(surely_not)
            .min(stalled.max(too_long));
        Self {
            explained: stalled - unexplained,
            unexplained,
        }
    }
}

/// Of the streams' time, the stalls during which the server went on making their tokens.
pub(super) fn held_share(evidence: &Evidence) -> f64 {
    let window = evidence.in_window();
    share(
        window.held_ns,
        window.open_ns.saturating_sub(window.waiting_ns),
    )
}

/// The streams' time in those standstills of a replica that lasted longer than the prefill of all
/// the prompts that it can have worked on meanwhile.
fn frozen_ns(evidence: &Evidence, replica: &Series) -> u64 {
    let at = |second: u32| replica.seconds.get(&second).copied().unwrap_or_default();
    let is_frozen = |second: &Second| {
        share(
            second.stalled_ns,
            second.open_ns.saturating_sub(second.waiting_ns),
        ) >= FROZEN_SHARE
    };
    let s_a_token = longest_prefill_s_a_token(evidence);
    let seconds = Vec::from_iter(replica.seconds.range(..AFTER_WINDOW));
    let mut waiting_tokens: u64 = 0;
    let mut frozen_ns = 0;
    for span in seconds.chunk_by(|a, b| is_frozen(a.1) == is_frozen(b.1)) {
        let (first, after) = (*span[0].0, span[span.len() - 1].0 + 1);
        let sum = Second::total(span.iter().map(|(_, second)| *second));
        waiting_tokens += sum.sent_prompt_tokens;
        // Behind a queue, it got no further than the prompt after those that it answered.
        let reached_tokens = sum.answered_prompt_tokens
            + at(after).answered_prompt_tokens
            + u64::from(evidence.plan.means.longest_prompt);
        let prefill_s = waiting_tokens.min(reached_tokens) as f64 * s_a_token;
        if is_frozen(&sum) && prefill_s < span.len() as f64 {
            let whole = first.saturating_sub(1).max(evidence.window.start as u32)..=after;
            frozen_ns += whole.map(|second| at(second).stalled_ns).sum::<u64>();
        }
        waiting_tokens = waiting_tokens.saturating_sub(sum.answered_prompt_tokens);
    }
    frozen_ns
}

/// The share of all gaps' time that is in stalls longer than this.
fn in_gaps_over(evidence: &Evidence, millis: f64) -> f64 {
    let gaps = evidence.total.histograms.get(&Metric::ChunkGap.code());
    let Some((gaps, usual_ms)) = gaps.zip(evidence.usual_pause_ms()) else {
        return 0.0;
    };
    Times::from(gaps).share_of_sum_over(millis.max(LEAST_STALL_MS).max(STALL_PAUSES * usual_ms))
}

/// The share of all gaps' time by which they exceed the usual one.
fn beyond_the_usual_pause(evidence: &Evidence) -> f64 {
    let gaps = statistics(&evidence.total, Metric::ChunkGap);
    let Some((gaps, usual_ms)) = gaps.zip(evidence.usual_pause_ms()) else {
        return 0.0;
    };
    1.0 - STEP_SWING * usual_ms * (1.0 - evidence.together_share()) / gaps.mean
}

fn longest_prefill_gap_ms(evidence: &Evidence) -> f64 {
    let Some(ttft) = statistics(&evidence.total, Metric::Ttft) else {
        return f64::MAX;
    };
    // A gap lasts for as many steps as the server gathers before it sends.
    let seen_ms = MOST_PREFILLS_IN_A_GAP.max(evidence.tokens_a_read()) * ttft.max;
    if !evidence.is_open() {
        return seen_ms;
    }
    // An open loop's last requests run beside others that aren't measured.
    let longest_prompt = f64::from(evidence.plan.means.longest_prompt);
    seen_ms.max(1000.0 * longest_prompt * longest_prefill_s_a_token(evidence))
}

/// While one request waits for its first token, its prefill can hold up all that are decoding.
fn most_beside_prefill_ns(evidence: &Evidence) -> u64 {
    let others = u64::from(evidence.streams.saturating_sub(1));
    let mut beside_a_wait_ns = 0;
    let mut decoding_s = 0.0;
    let mut decoding_squares = 0.0;

    for (_, second) in evidence
        .total
        .seconds
        .range(evidence.window.start as u32..AFTER_WINDOW)
    {
        let decoding_ns = second.open_ns.saturating_sub(second.waiting_ns);
        beside_a_wait_ns += decoding_ns.min(second.waiting_ns.saturating_mul(others));
        decoding_s += seconds(decoding_ns);
        decoding_squares += seconds(decoding_ns).powi(2);
    }

    // A wait is prefill only as far as there were tokens to prefill.
    let could_be_cached = if evidence.plan.workload.is_warm() {
        1.0
    } else {
        share(
            evidence.counts.cacheable_tokens,
            evidence.counts.nominal_tokens,
        )
    };
    let cached_share = evidence.cached_share().unwrap_or(0.0).min(could_be_cached);
    let uncached = evidence.prompt_tokens() * (1.0 - cached_share);
    // Prefills come when the server is busy, so the busy seconds weigh more. Replicas aren't
    // equally busy.
    let replicas = evidence.server.replicas.len().max(1) as f64;
    let beside_it = (decoding_squares / decoding_s.max(1.0) / replicas + 1.0).min(others as f64);
    // In an overload, most of the requests that were sent never get that far.
    let prefills = evidence
        .started()
        .min(evidence.in_window().completed + evidence.most_decoding());
    // An open loop also prefills prompts that aren't measured, at its window's edges.
    let unmeasured = if evidence.is_open() {
        evidence.plan.means.longest_prompt.into()
    } else {
        0.0
    };
    let most_prefill_s =
        (uncached * prefills as f64 + unmeasured) * longest_prefill_s_a_token(evidence) * beside_it;
    beside_a_wait_ns.min((most_prefill_s * 1e9) as u64)
}

/// By the quickest prefill that was seen, or else as on the slowest of servers.
fn longest_prefill_s_a_token(evidence: &Evidence) -> f64 {
    let longer_by = if evidence.is_varied() {
        evidence
            .prompt_tokens()
            .max(evidence.plan.means.longest_prompt.into())
    } else {
        0.0
    };
    let allowance = PREFILL_ALLOWANCE * (1.0 + longer_by / DOUBLING_CONTEXT);
    let by_priming = || {
        let slowest_s = evidence.primed_ttft.as_ref()?.max / 1000.0;
        // A row's earlier cells may have cached all the prompts, which says nothing of prefill.
        let was_new = share(
            evidence.primed.cached_tokens,
            evidence.primed.cache_base_tokens,
        ) < 0.5;
        was_new.then(|| slowest_s / evidence.prompt_tokens())
    };
    let quickest_s = if evidence.plan.workload.is_warm() {
        by_priming()
    } else {
        evidence.total.shortest_prefill_ns_a_token.map(seconds)
    };
    quickest_s.map_or(1.0 / CPU_PREFILL_TOKENS_PER_S, |quickest_s| {
        allowance * quickest_s
    })
}
