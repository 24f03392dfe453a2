//! Did the server keep requests waiting, or turn them away? That is a finding, and no reason for distrust.

use tokenswarm_common::result::Status::Saturated;
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::{counted, figure, seconds};
use tokenswarm_proto::v1::Cause;

use super::{Fail, Finding, Pass, without_metrics};
use crate::evidence::Evidence;

pub(super) fn quota(evidence: &Evidence) -> Finding {
    match evidence.failures(Cause::Quota) {
        0 => Pass("no request met a quota".into()),
        count => Fail(
            Saturated,
            format!(
                "{} got a 429. That is a quota, and says nothing of the server's capacity. Raise it, or measure behind the gateway.",
                counted(count, "request")
            ),
        ),
    }
}

pub(super) fn queue(evidence: &Evidence) -> Finding {
    let (intent, readings) = (&evidence.intent, evidence.readings_in_window());
    let waiting: Vec<f64> = readings
        .iter()
        .filter_map(|(_, reading)| reading.waiting)
        .collect();
    // Without any queue, a request that has just arrived waits for the step to end.
    let arriving = if intent.is_open {
        1.0 + 0.1 * evidence.started() as f64 / evidence.length_s()
    } else {
        0.0
    };
    let queued = waiting
        .iter()
        .filter(|waiting| **waiting > arriving)
        .count();
    let preemptions = evidence.preemptions();
    let refused = evidence.failures(Cause::Refused);
    let is_exact = !intent.is_open && !intent.has_pauses;
    let open = if is_exact {
        intent.streams
    } else {
        (seconds(evidence.in_window(&evidence.total).open_ns) / evidence.length_s()) as u32
    };
    let remedy = "Lower the load, or raise the server's limit on running requests or its KV cache";
    if refused > 0 {
        Fail(
            Saturated,
            format!(
                "the server refused {}. {remedy}.",
                counted(refused, "request")
            ),
        )
    } else if preemptions > 0.0 {
        Fail(
            Saturated,
            format!(
                "the server ran out of KV cache and preempted {}. Lower the load, or give it more.",
                counted(preemptions as u64, "time")
            ),
        )
    } else if queued >= 2 && queued * 2 >= waiting.len() {
        Fail(
            Saturated,
            format!(
                "the server kept {} requests waiting on average. {remedy}.",
                figure(mean(waiting).unwrap_or(0.0))
            ),
        )
    } else if let Some(limit) = intent.running_limit.filter(|limit| open > *limit) {
        Fail(
            Saturated,
            format!("requests wait beyond {limit} at once, and there were {open}. {remedy}."),
        )
    } else if let Some(wait) = wait_unseen(evidence) {
        Fail(
            Saturated,
            format!(
                "requests waited {} s longer for a first token than the quickest did, as in a queue. {remedy}.",
                figure(wait)
            ),
        )
    } else if waiting.len() >= 2 {
        Pass(format!(
            "requests were waiting in {queued} of {} readings",
            waiting.len()
        ))
    } else {
        without_metrics(evidence)
    }
}

/// Seconds of mean wait in a queue that no metric shows: a server's that has none, or a gateway's.
fn wait_unseen(evidence: &Evidence) -> Option<f64> {
    let readings = evidence.readings_in_window();
    let holds_all = |(at, reading): &&(f64, tokenswarm_proto::v1::Reading)| {
        reading.running.is_some_and(|running| {
            running + reading.waiting.unwrap_or(0.0)
                >= 0.75 * seconds(evidence.second(*at as u32).open_ns)
        })
    };
    let is_seen = if readings.is_empty() {
        evidence.readings.before.is_some()
    } else {
        readings.iter().copied().filter(holds_all).count() * 2 >= readings.len()
    };
    let window = evidence.in_window(&evidence.total);
    let excess = seconds(window.waiting_ns)
        - seconds(evidence.total.shortest_ttft_ns?) * evidence.started() as f64;
    let wait = excess / evidence.started() as f64;
    // Prompts of many sizes wait for different times without any queue.
    (!is_seen
        && !evidence.intent.is_varied
        && evidence.intent.streams > 1
        && excess > 0.25 * seconds(window.open_ns)
        && wait > (3.0 * seconds(evidence.total.shortest_ttft_ns?)).max(0.25))
    .then_some(wait)
}
