//! How far a steady-state load had settled when its window began, and how much of it the window holds.

use tokenswarm_common::histogram::statistics;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::tally::{Merge, Second};
use tokenswarm_common::units::seconds;

use super::evidence::{Evidence, share};
use crate::plan::{Pace, Regime};

/// On a GPU, reading the weights costs a step about as much as this many tokens of context, or
/// more.
const WEIGHTS_AS_CONTEXT_TOKENS: f64 = 16_384.0;

/// So many tell the speed of a server that is still nearly idle.
const FIRST_TOKENS: f64 = 50.0;
/// With more of the chunks bunched, their median gap is none.
const MOSTLY_BUNCHED: f64 = 0.4;

pub(super) struct Settling {
    /// See `Means::lifetime_s`.
    pub(super) lifetime_s: f64,
    /// How many of those the window holds.
    pub(super) lifetimes: f64,
    /// The share of the window that passed before the load was steady.
    pub(super) early_share: f64,
    /// The share that passed before every stream of a closed loop had had a token.
    pub(super) ramp_share: f64,
    /// The most by which those two move the throughput, as a share of it.
    pub(super) bias: f64,
}

impl Settling {
    /// None unless the cell stands for a steady-state load.
    pub(super) fn of(evidence: &Evidence) -> Option<Self> {
        if !evidence.regime.is_steady() {
            return None;
        }
        let pace = pace(evidence);
        let lifetime_s = evidence.plan.means.lifetime_s(pace);
        let length_s = evidence.length_s();
        let ramp_s = match evidence.regime {
            Regime::SteadyClosed => evidence.measured.ramp_s.into(),
            _ => 0.0,
        };
        let share_before = |at_s: f64| ((at_s - evidence.window.start) / length_s).clamp(0.0, 1.0);
        let early_share = if evidence.regime == Regime::Sessions {
            0.0
        } else {
            share_before(ramp_s + lifetime_s)
        };
        let ramp_share = share_before(ramp_s);

        // What is still to build up falls in a straight line, to nothing after a lifetime.
        let missing_at = |at_s: f64| (1.0 - (at_s - ramp_s).max(0.0) / lifetime_s).max(0.0);
        let missing = early_share
            * (missing_at(evidence.window.start) + missing_at(evidence.window.end))
            / 2.0;
        let bias = if evidence.is_open() {
            missing
        } else if evidence.plan.means.turns() > 1.0 {
            // Every stream begins with a first turn, which finds nothing in the cache.
            early_share * prefill_share(evidence).max(context_share(evidence))
        } else {
            ramp_share + missing * context_share(evidence)
        };
        Some(Self {
            lifetime_s,
            lifetimes: length_s / lifetime_s,
            early_share,
            ramp_share,
            bias,
        })
    }
}

/// The server's pace in the window. Requests that have had no token have waited too.
fn pace(evidence: &Evidence) -> Pace {
    let window = evidence.in_window();
    let counts = &evidence.counts;
    if evidence.has_whole_replies() {
        let completed = window.completed.max(1) as f64;
        let alone_s = evidence
            .total
            .quickest_whole_ns_a_token
            .filter(|_| evidence.is_open())
            .map(|ns| seconds(ns) * evidence.window_tokens() / completed);
        return evidence
            .plan
            .means
            .whole_pace(seconds(window.open_ns) / completed, alone_s);
    }
    let decoding_s = seconds(window.open_ns.saturating_sub(window.waiting_ns));
    let sent_share = match counts.outputs_counted {
        0 => 1.0,
        _ => share(counts.counted_output_tokens, counts.asked_output_tokens),
    };
    let shortest_s = seconds(evidence.total.shortest_ttft_ns.unwrap_or(0));
    let usual_wait_s =
        statistics(&evidence.total, Metric::Ttft).map_or(shortest_s, |ttft| ttft.mean / 1000.0);
    Pace {
        token_s: sent_share * decoding_s / evidence.window_tokens().max(1.0),
        // An open loop's throughput is steady as soon as the server is full, however its queue
        // grows.
        wait_s: if evidence.is_open() {
            shortest_s
        } else {
            usual_wait_s
        },
    }
}

/// How many times slower tokens came in the window than at the load's start.
pub(super) fn slowdown(evidence: &Evidence) -> f64 {
    let token_s = |second: &Second| {
        let waiting_ns = if evidence.has_whole_replies() {
            0
        } else {
            second.waiting_ns
        };
        seconds(second.open_ns.saturating_sub(waiting_ns)) / evidence.tokens(second)
    };
    let mut first = Second::default();
    for second in evidence.total.seconds.values() {
        first.merge(second);
        if evidence.tokens(&first) >= FIRST_TOKENS {
            break;
        }
    }
    let slowdown = token_s(&evidence.in_window()) / token_s(&first);
    if slowdown.is_finite() {
        slowdown.max(1.0)
    } else {
        1.0
    }
}

/// The share of the streams' time that went to anything but steps of decoding: mostly their own
/// prefill and each other's. A short window may lie between two prefills, so it is at least what
/// the quickest suggests.
pub(super) fn prefill_share(evidence: &Evidence) -> f64 {
    let open_s = seconds(evidence.in_window().open_ns);
    let Some(gaps) = statistics(&evidence.total, Metric::ChunkGap).filter(|gaps| gaps.mean > 0.0)
    else {
        return 0.0;
    };
    // Chunks that leave together have no step between them.
    let bunched = share(evidence.counts.bunched_chunks, evidence.counts.chunks);
    let step_ms = if bunched > MOSTLY_BUNCHED {
        gaps.p90 * (1.0 - bunched)
    } else {
        gaps.p50
    };
    let seen = 1.0
        - (step_ms / gaps.mean).min(1.0)
            * (1.0 - seconds(evidence.in_window().waiting_ns) / open_s);

    let shortest_s = seconds(evidence.total.shortest_ttft_ns.unwrap_or(0));
    let cycle_s = evidence.plan.means.cycle_s(pace(evidence));
    let suggested = shortest_s / cycle_s;
    let streams_a_replica = evidence.mean_open() / evidence.server.replicas.len().max(1) as f64;
    let is_short = evidence.length_s() < cycle_s;
    if is_short && evidence.regime.is_steady() {
        seen.max(streams_a_replica * suggested).min(1.0)
    } else {
        seen
    }
}

/// The most of a step's time that the replies' own tokens take, once contexts have grown.
fn context_share(evidence: &Evidence) -> f64 {
    let streams = f64::from(evidence.streams);
    let grown = streams * evidence.plan.means.reply_tokens() / 2.0;
    grown / (grown + streams * evidence.prompt_tokens() + WEIGHTS_AS_CONTEXT_TOKENS)
}
