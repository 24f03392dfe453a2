//! The luck of a balancer that pins each connection to a pod at random, as a Kubernetes Service does.
//!
//! Streams on one pod share their steps, and so have one pace. Where streams differ for good, they are
//! on pods with different loads, and another draw would give another throughput.

use tokenswarm_stats::{mean, students_t_95};

use super::evidence::Evidence;

/// Streams differ for good if the variance between them is this many times that within each.
const LEAST_F_RATIO: f64 = 4.0;

/// The 95% margin of the speed, as a share. It is 0 where connections aren't pinned.
pub(super) fn margin(evidence: &Evidence) -> f64 {
    let server = &evidence.server;
    let is_one_engine =
        evidence.readings.before.is_some() && evidence.measured.sightings.workers.len() <= 1;
    if is_one_engine || server.has_router || server.replicas.len() > 1 {
        return 0.0;
    }
    of_streams(evidence).unwrap_or(0.0)
}

/// By a one-way analysis of variance.
fn of_streams(evidence: &Evidence) -> Option<f64> {
    let paces = &evidence.measured.replies.paces;
    let streams = paces.len() as f64;
    let requests: f64 = paces.values().map(|pace| pace.requests as f64).sum();
    let means = || paces.values().map(|pace| pace.sum / pace.requests as f64);
    let centre = mean(means())?;
    let between = means().map(|mean| (mean - centre).powi(2)).sum::<f64>() / (streams - 1.0);
    let within: f64 = paces
        .values()
        .map(|pace| pace.squares - pace.sum.powi(2) / pace.requests as f64)
        .sum();
    let by_chance = within.max(0.0) / (requests - streams).max(1.0) / (requests / streams);
    // A stream that moves changes its own pace and its neighbours', hence the 2.
    let error = (2.0 * (between - by_chance) / f64::from(evidence.streams)).sqrt() / centre;
    (between > LEAST_F_RATIO * by_chance).then_some(students_t_95(streams - 1.0)? * error)
}
