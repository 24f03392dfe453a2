//! The figures of each agent, replica and class.

use tokenswarm_common::histogram::{statistics, summary};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Share};
use tokenswarm_common::tally::{Merge, Series};
use tokenswarm_common::units::seconds;
use tokenswarm_stats::ratio;

use super::requests::requests;
use super::slo::attainment;
use crate::analyze::evidence::Evidence;

pub(super) fn agents(evidence: &Evidence) -> Vec<Share> {
    let mut shares = Vec::new();
    for part in &evidence.measured.parts {
        shares.push(share(
            evidence,
            &part.name,
            part.slots.len(),
            &Series::total(part.series.values()),
        ));
    }
    shares
}

pub(super) fn replicas(evidence: &Evidence) -> Vec<Share> {
    let parts = &evidence.measured.parts;
    let mut shares = Vec::new();
    for (number, replica) in (0..).zip(&evidence.server.replicas) {
        let slots = parts
            .iter()
            .flat_map(|part| &part.slots)
            .filter(|slot| slot.replica == number)
            .count();
        let series = Series::total(parts.iter().filter_map(|part| part.series.get(&number)));
        shares.push(share(evidence, &replica.name, slots, &series));
    }
    shares
}

fn share(evidence: &Evidence, name: &str, slots: usize, series: &Series) -> Share {
    let requests = requests(&series.counts.unwrap_or_default(), evidence);
    let streams = if evidence.is_open() {
        (seconds(evidence.window_of(series).open_ns) / evidence.length_s()).round() as u32
    } else {
        slots as u32
    };
    Share {
        name: name.into(),
        streams,
        requests: requests.started,
        output_tokens: evidence.tokens_of(series).round() as u64,
        failed_requests: requests.failed,
        ttft_p50_ms: statistics(series, Metric::Ttft).map(|ttft| ttft.p50),
        tpot_p50_ms: statistics(series, Metric::Tpot).map(|tpot| tpot.p50),
    }
}

/// Of a file or of sessions. A mix's classes are analyzed as cells are.
pub(super) fn classes(evidence: &Evidence) -> Vec<Cell> {
    let mut classes = Vec::new();
    if !evidence.plan.classes.is_empty() {
        return classes;
    }
    for (number, name) in (0..).zip(evidence.plan.workload.class_names()) {
        let Some(series) = evidence.measured.classes.get(&number) else {
            continue;
        };
        let counts = series.counts.unwrap_or_default();
        classes.push(Cell {
            name: Some(name.into()),
            requests: Some(requests(&counts, evidence)),
            prompt_tokens_mean: ratio(counts.prompt_tokens, counts.prompts_counted),
            output_tokens_per_s: Some(evidence.tokens_of(series) / evidence.length_s()),
            slo_attainment: attainment(&counts, evidence),
            ttft_ms: summary(series, Metric::Ttft),
            ttft_from_schedule_ms: summary(series, Metric::TtftFromSchedule),
            tpot_ms: summary(series, Metric::Tpot),
            chunk_gap_ms: summary(series, Metric::ChunkGap),
            latency_ms: summary(series, Metric::Latency),
            latency_from_schedule_ms: summary(series, Metric::LatencyFromSchedule),
            ..Cell::default()
        });
    }
    classes
}
