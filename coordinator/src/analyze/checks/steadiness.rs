//! Does a closed loop's window stand for a longer one?
//!
//! The window is cut into fifths. The speed has drifted if both of the first two differ from both
//! of the last two. One bad fifth can't do that.

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::statistics::{BATCHES, batch_means};
use tokenswarm_common::units::{figure, seconds};

use super::case::Finding::{Fail, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::Evidence;

/// With fewer, one chunk more or less in a fifth looks like drift.
const MIN_CHUNKS_A_STREAM: u64 = 25;
/// The factor by which the speed may change. A host's noise lasts for some seconds, so their share
/// of the window is added.
const MAX_DRIFT: f64 = 1.25;
const NOISE_S: f64 = 3.0;
/// Reading the weights costs a step no less than this many tokens of context do.
const WEIGHTS_AS_CONTEXT_TOKENS: f64 = 2048.0;
/// A request's life is a cycle of waiting and decoding if it waits for over one in so many parts of
/// it.
const CYCLE_WAIT_PARTS: f64 = 5.0;
/// The factor by which the window's speed may differ from that of whole requests.
const MAX_CYCLE_ERROR: f64 = 1.5;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    if !evidence.is_timed() {
        return NotMeasured("a cell of a number of requests ramps and drains".into());
    }
    if evidence.is_varied() {
        return NotMeasured("requests of many sizes make the speed swing".into());
    }
    if let Some(found) = part_of_a_cycle(case) {
        return Fail(Suspect, found);
    }
    let Some([first, second, _, fourth, last]) = batch_means(&evidence.tokens_by_second()) else {
        return NotMeasured("the window is under 5 s".into());
    };
    if evidence.counts.chunks < MIN_CHUNKS_A_STREAM * u64::from(evidence.streams) {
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
    let slowed_down = first.min(second) * decoding > fourth.max(last) * allowed;
    let sped_up = fourth.min(last) * decoding > first.max(second) * allowed;
    if slowed_down || sped_up {
        return Fail(
            Suspect,
            format!(
                "{found}. Look for throttling or other work on the server, or give it a longer \
                 --warmup."
            ),
        );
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
    let fifth_s = evidence.length_s() / BATCHES as f64;
    (mean_wait_s / fifth_s).min(1.0)
}

/// Streams that wait and decode in step can give a short window only one of the two. Whole requests
/// tell the true speed.
fn part_of_a_cycle(case: &Case) -> Option<String> {
    let Case { evidence, cell, .. } = case;
    let life_s = cell.latency_ms.as_ref()?.mean / 1000.0;
    let wait_s = cell.ttft_ms.as_ref()?.mean / 1000.0;
    let of_requests = f64::from(evidence.streams) * cell.output_tokens_mean? / life_s;
    let of_window = cell.output_tokens_per_s?;

    let is_cycle = wait_s > life_s / CYCLE_WAIT_PARTS;
    let speeds_differ = of_window.max(of_requests) > MAX_CYCLE_ERROR * of_window.min(of_requests);
    (is_cycle && evidence.length_s() < life_s && speeds_differ).then(|| {
        format!(
            "a request took {} s, {} of them before its first token, so the window held only a \
             part of that. Whole requests ran at {} tok/s in all. Raise --duration, or use \
             --requests.",
            figure(life_s),
            figure(wait_s),
            figure(of_requests)
        )
    })
}
