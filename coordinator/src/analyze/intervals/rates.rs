//! The intervals of the throughput, of the rates that follow from it, and of the SLO's attainment.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Range, Statistic};
use tokenswarm_common::tally::Attainment;
use tokenswarm_stats::{batch_means, half_width, mean, wilson};

use super::sampling_error::SamplingError;
use crate::analyze::evidence::{Evidence, share};
use crate::plan::Regime;

/// A run of a number of requests has no stretches to compare: its waves are part of it. It is taken
/// to repeat within this share at best.
const WHOLE_RUN_MARGIN: f64 = 0.02;
/// Two windows over the same requests differ by no more than this part of their own margins.
const UNSHARED_PART: f64 = 0.25;
/// No two runs of one server are closer than this share.
const LEAST_MARGIN: f64 = 0.002;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence, sampling: &SamplingError) {
    let Some(throughput) = cell
        .output_tokens_per_s
        .filter(|throughput| *throughput > 0.0)
    else {
        return;
    };
    let of_requests = unevenness(cell, evidence);
    let margin = match evidence.regime {
        Regime::SteadyOpen => steady_margin(cell, evidence, sampling),
        Regime::SteadyClosed | Regime::Sessions => latency_margin(cell, evidence)
            .unwrap_or_else(|| steady_margin(cell, evidence, sampling)),
        Regime::Prefill | Regime::Finite => whole_run_margin(evidence, sampling)
            .hypot(sampling.of_speed)
            .max(of_requests),
        Regime::WarmStreams => match by_seconds(cell) {
            Some(of_seconds) => of_seconds
                .max(edge_chunks(evidence))
                .hypot(sampling.of_speed),
            None if sampling.of_speed > 0.0 => sampling.of_speed,
            None => return,
        },
    };
    let margin = margin.max(LEAST_MARGIN);
    let around = |value: f64, margin: f64| Range {
        low: value * (1.0 - margin).max(0.0),
        high: value * (1.0 + margin),
    };
    cell.output_tokens_per_s_ci95 = Some(around(throughput, margin));
    cell.same_seed_margin = Some(same_seed_margin(evidence, sampling, margin).max(of_requests));
    cell.requests_per_s_ci95 = cell
        .requests_per_s
        .map(|rate| around(rate, requests_margin(evidence, sampling, margin)));

    cell.slo_attainment_ci95 = cell
        .slo_attainment
        .map(|attainment| attainment_range(attainment, cell, evidence, sampling));
    if let (Some(goodput), Some(rate), Some(attainment)) = (
        cell.goodput_requests_per_s,
        cell.requests_per_s_ci95,
        cell.slo_attainment_ci95,
    ) {
        let of_both = Range {
            low: rate.low * attainment.low,
            high: rate.high * attainment.high,
        };
        cell.goodput_requests_per_s_ci95 = Some(of_both.or(around(goodput, margin)));
    }
}

/// A timed closed loop of whole replies has its rate from their mean latency. Its seconds show only
/// its waves.
fn latency_margin(cell: &Cell, evidence: &Evidence) -> Option<f64> {
    if !evidence.has_whole_replies() || evidence.counts.failed > 0 {
        return None;
    }
    let latency = cell.latency_ms.as_ref()?;
    Some(latency.interval(Statistic::Mean)?.high / latency.mean? - 1.0)
}

/// As a share of the throughput. None in a window of under five seconds.
fn by_seconds(cell: &Cell) -> Option<f64> {
    Some(half_width(&batch_means(&cell.output_tokens_by_second)?)? / cell.output_tokens_per_s?)
}

/// Each stream's last chunk may fall on either side of the window's edge.
fn edge_chunks(evidence: &Evidence) -> f64 {
    evidence.mean_open().min(evidence.streams.into()) / evidence.counts.chunks.max(1) as f64
}

fn steady_margin(cell: &Cell, evidence: &Evidence, sampling: &SamplingError) -> f64 {
    let of_seconds = by_seconds(cell).unwrap_or(0.0);
    let margin = if sampling.follows_arrivals {
        (sampling.of_work.hypot(evidence.estimate_margin()) + sampling.of_edges).max(of_seconds)
    } else {
        (of_seconds * sampling.memory_factor)
            .max(sampling.of_load)
            .max(edge_chunks(evidence))
            .hypot(sampling.of_speed)
    };
    margin + sampling.bias
}

/// Other seeds draw other lengths and times. The last requests run on alone, for as long as the
/// longest of them happens to take.
fn whole_run_margin(evidence: &Evidence, sampling: &SamplingError) -> f64 {
    let idle_share = if evidence.has_constant_streams() && sampling.of_replies > 0.0 {
        1.0 - evidence.mean_open() / f64::from(evidence.streams)
    } else {
        0.0
    };
    WHOLE_RUN_MARGIN.max(sampling.of_work.hypot(idle_share).hypot(sampling.of_load))
}

/// In a number of requests of one size, what differs between their speeds is the server's own
/// noise.
fn unevenness(cell: &Cell, evidence: &Evidence) -> f64 {
    if evidence.regime != Regime::Finite || evidence.is_open() || evidence.plan.is_random() {
        return 0.0;
    }
    let tpot = cell.tpot_ms.as_ref().filter(|tpot| tpot.count > 1);
    tpot.and_then(|tpot| Some(tpot.interval(Statistic::Mean)?.high / tpot.mean? - 1.0))
        .unwrap_or(0.0)
}

/// What remains of a margin between two runs that send the same requests: the swings of the
/// server's own step, and the requests that only one window holds.
fn same_seed_margin(evidence: &Evidence, sampling: &SamplingError, margin: f64) -> f64 {
    // Sessions drift apart within minutes, so two windows share few requests.
    if evidence.regime == Regime::Sessions {
        return margin;
    }
    let unshared = if evidence.is_timed() || sampling.of_stopping > 0.0 {
        UNSHARED_PART * margin
    } else {
        0.0
    };
    // Where the load swings, the step swings with it, and does so again in the next run.
    let of_steps = if evidence.plan.is_random() || !evidence.is_timed() {
        None
    } else {
        step_margin(evidence)
    };
    let of_server = of_steps.unwrap_or(0.0).max(WHOLE_RUN_MARGIN);
    margin.min(unshared.max(of_server).hypot(sampling.of_speed))
}

fn step_margin(evidence: &Evidence) -> Option<f64> {
    let batches = evidence.in_batches(Metric::ChunkGap);
    let steps_ms: Vec<f64> = batches.iter().filter_map(|gaps| gaps.p50).collect();
    Some(half_width(&steps_ms)? / mean(steps_ms)?)
}

/// The rate is the throughput over a reply's length, which is the planned one where that can be
/// had.
fn requests_margin(evidence: &Evidence, sampling: &SamplingError, of_throughput: f64) -> f64 {
    if evidence.counts.failed > 0 {
        of_throughput.hypot(sampling.of_replies) + sampling.of_edges
    } else if evidence.is_open() && !sampling.follows_arrivals {
        of_throughput.hypot(sampling.of_replies)
    } else {
        of_throughput.hypot(sampling.of_stopping)
    }
}

fn attainment_range(
    attainment: f64,
    cell: &Cell,
    evidence: &Evidence,
    sampling: &SamplingError,
) -> Range {
    // Behind a backlog, ever fewer requests meet a limit on waiting.
    if evidence.regime.is_steady() && cell.has_fault(CheckId::Backlog) {
        return Range {
            low: 0.0,
            high: attainment,
        };
    }
    let judged = |batch: &Attainment| batch.met + batch.missed;
    let batches = evidence
        .measured
        .slices
        .batches(|slice| Some(&slice.attainment), judged);
    let shares: Vec<f64> = batches
        .iter()
        .map(|batch| share(batch.met, judged(batch)))
        .collect();
    let of_batches = half_width(&shares).unwrap_or(0.0) * sampling.memory_factor;

    let of_count = wilson(
        attainment,
        evidence.counts.slo_met + evidence.counts.slo_missed,
    );
    Range {
        low: of_count.low.min(attainment - of_batches).max(0.0),
        high: of_count.high.max(attainment + of_batches).min(1.0),
    }
}
