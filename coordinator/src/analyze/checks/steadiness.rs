//! Does a closed loop's window stand for a longer one?

use tokenswarm_common::api::Task;
use tokenswarm_common::histogram::statistics;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{figure, seconds};
use tokenswarm_stats::{BATCHES, batch_means, trend};

use super::case::Finding::{Fail, NotMeasured, Pass, Withholds};
use super::case::{Case, Finding, Touches};
use crate::analyze::evidence::Evidence;
use crate::analyze::settling::prefill_share;

/// With fewer, one chunk more or less in a fifth looks like drift.
const MIN_CHUNKS_A_STREAM: u64 = 25;
/// The factor by which the speed may change. A host's noise lasts for some seconds, so their share
/// of the window is added.
const MAX_DRIFT: f64 = 1.25;
const NOISE_S: f64 = 3.0;
/// A shorter gap is between chunks that left together.
const MIN_STEP_MS: f64 = 0.5;
/// If one prefill more or less in the window moves the throughput by more than this, it tells
/// nothing.
const MAX_SHARE_OF_ONE_PREFILL: f64 = 0.5;
/// Reading the weights costs a step no less than this many tokens of context do.
const WEIGHTS_AS_CONTEXT_TOKENS: f64 = 2048.0;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    if !evidence.is_timed() {
        return NotMeasured("a cell of a number of requests ramps and drains".into());
    }
    if evidence.has_whole_replies() {
        return of_whole_replies(evidence);
    }
    if evidence.regime.is_steady() {
        return of_part_of_a_request(case).unwrap_or_else(|| of_new_requests(evidence));
    }
    if evidence.counts.chunks <= evidence.most_decoding() {
        return Fail(
            Suspect,
            "no stream got a second chunk in the window, so it shows no speed. Raise --duration."
                .into(),
        );
    }
    let Some(fifths @ [first, second, _, fourth, last]) = batch_means(&evidence.tokens_by_second())
    else {
        return NotMeasured("the window is under 5 s".into());
    };
    if evidence.counts.chunks < MIN_CHUNKS_A_STREAM * evidence.most_decoding() {
        return NotMeasured(format!(
            "the window held under {MIN_CHUNKS_A_STREAM} chunks a stream"
        ));
    }

    let found = format!(
        "the window began at {} tok/s and ended at {}",
        figure((first + second) / 2.0),
        figure((fourth + last) / 2.0)
    );
    let allowed = allowed_drift(evidence);
    let decoding = 1.0 - pause_share(evidence);
    if trend(&fifths, |high, low| high * decoding > low * allowed).is_some() {
        return drifted(&found);
    }
    Pass(found)
}

/// Streams also slow down as their context grows.
fn allowed_drift(evidence: &Evidence) -> f64 {
    let streams = f64::from(evidence.streams);
    let grown = (evidence.window_tokens() / streams).min(evidence.plan.max_tokens.into());
    let context = evidence.prompt_tokens() + WEIGHTS_AS_CONTEXT_TOKENS / streams;
    (MAX_DRIFT + NOISE_S / evidence.length_s()) * (1.0 + grown / context)
}

/// Streams whose requests end together also wait together, for this share of a fifth.
fn pause_share(evidence: &Evidence) -> f64 {
    let mean_wait_s = seconds(evidence.in_window().waiting_ns) / evidence.started() as f64;
    // Those that wait in a queue all the while hold nobody up.
    let longest_s = statistics(&evidence.total, Metric::Ttft).map_or(0.0, |ttft| ttft.max / 1000.0);
    let fifth_s = evidence.length_s() / BATCHES as f64;
    (mean_wait_s.min(longest_s) / fifth_s).min(1.0)
}

/// A window that is shorter than a request may hold only its prefill, or only its decoding.
fn of_part_of_a_request(case: &Case) -> Option<Finding> {
    let evidence = case.evidence;
    let requests = case.cell.requests_per_s? * evidence.length_s();
    if requests >= 1.0 || prefill_share(evidence) <= MAX_SHARE_OF_ONE_PREFILL * requests {
        return None;
    }
    Some(Withholds(
        Suspect,
        Touches::Everything,
        "the window held only a part of a request, and prefill takes much of each. Raise \
         --duration, or leave it out."
            .into(),
    ))
}

/// Prefill makes their throughput swing. It leaves the usual step alone, so that is what is
/// compared.
fn of_new_requests(evidence: &Evidence) -> Finding {
    of_medians(evidence, Metric::ChunkGap, "gap between chunks")
}

/// Their latency is all that shows, and where lengths differ it swings with those.
fn of_whole_replies(evidence: &Evidence) -> Finding {
    if evidence.plan.is_random()
        || !evidence.server.forces_length && evidence.plan.rules.task != Task::Pool
    {
        return NotMeasured("whole replies of different lengths show no steady step".into());
    }
    of_medians(evidence, Metric::Latency, "latency")
}

fn of_medians(evidence: &Evidence, metric: Metric, name: &str) -> Finding {
    let steps_ms: Vec<f64> = evidence
        .in_batches(metric)
        .iter()
        .filter_map(|gaps| gaps.p50)
        .collect();
    let [first, _, _, _, last] = steps_ms[..] else {
        return NotMeasured("chunks came in under five seconds of the window".into());
    };
    let found = format!(
        "the usual {name} went from {} to {} ms",
        figure(first),
        figure(last)
    );
    let allowed = MAX_DRIFT + NOISE_S / evidence.length_s();
    let never_turns = steps_ms.is_sorted() || steps_ms.iter().rev().is_sorted();
    let has_moved = trend(&steps_ms, |high, low| *high > low * allowed).is_some();
    if never_turns && has_moved && first.min(last) > MIN_STEP_MS {
        drifted(&found)
    } else {
        Pass(found)
    }
}

fn drifted(found: &str) -> Finding {
    Fail(
        Suspect,
        format!(
            "{found}. Look for throttling or other work on the server, or give it a longer \
             --warmup."
        ),
    )
}
