//! Did the server have other clients?

use tokenswarm_common::api::Task;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::tally::held;
use tokenswarm_common::units::seconds;
use tokenswarm_stats::median;

use super::case::Finding::{Fail, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::{Evidence, MIN_GAUGE_READINGS};

/// Other requests beyond this share of ours take more of the throughput than its tolerance.
const MAX_OTHERS_SHARE: f64 = 0.02;
/// They must show in one of so many readings.
const CROWDED_ONE_IN: usize = 4;
/// Our count of an open loop's requests is a mean over a second, and the server's is an instant's.
/// That may lie this many standard deviations of a Poisson count above.
const DEVIATIONS: f64 = 3.0;

const REMEDY: &str =
    "Stop other clients. If a gateway goes on generating after we hang up, raise --idle-wait";

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    // vLLM counts each input of a batch as a request.
    let inputs = evidence.inputs();
    let ours = f64::from(evidence.streams) * inputs;
    let matters = |others: f64| others > MAX_OTHERS_SHARE * ours;

    let delay_s = evidence.metrics_delay_s();
    let mut others = Vec::new();
    for reading in evidence.readings_in_window() {
        if let Some(held) = held(&reading.value) {
            others.push(
                (held - inputs * most_of_ours(evidence, reading.at_s as u32, delay_s)).max(0.0),
            );
        }
    }
    let crowded: Vec<f64> = others
        .iter()
        .copied()
        .filter(|others| matters(*others))
        .collect();
    if crowded.len() >= MIN_GAUGE_READINGS.max(others.len() / CROWDED_ONE_IN) {
        if evidence.plan.rules.task == Task::Transcribe {
            return NotMeasured(
                "the server held more requests than we sent, which may be the pieces of \
                 long recordings"
                    .into(),
            );
        }
        let usual = median(crowded).unwrap_or(0.0);
        return Fail(
            Suspect,
            format!("the server held {usual} requests beyond our {ours}. {REMEDY}."),
        );
    }

    let busy = evidence.readings.busy_before;
    let were_gone_in_the_window = others.len() >= MIN_GAUGE_READINGS && crowded.is_empty();
    if matters(busy) && !were_gone_in_the_window {
        return Fail(
            Suspect,
            format!("the server still held {busy} other requests when the cell began. {REMEDY}."),
        );
    }
    if evidence.readings.before.is_none() {
        return case.without_metrics();
    }
    Pass("the server held no requests but ours".into())
}

/// The most requests that we may have had open at any instant around this second.
fn most_of_ours(evidence: &Evidence, at: u32, delay_s: u32) -> f64 {
    if !evidence.is_open() && evidence.plan.workload.plays().is_none() {
        return evidence.streams.into();
    }
    let open_ns = (at.saturating_sub(1 + delay_s)..=at)
        .map(|at| evidence.second(at).open_ns)
        .max();
    let open = seconds(open_ns.unwrap_or(0));
    (open + DEVIATIONS * open.sqrt() + 1.0).ceil()
}
