//! The intervals of the times' means and percentiles.

use tokenswarm_common::histogram::{CORRELATED_SAMPLES, Times};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Range, Statistic, Summary};
use tokenswarm_stats::{half_width, students_t_95};

use super::ONE_SAMPLE_MARGIN;
use super::sampling_error::{SamplingError, count_margin};
use crate::analyze::evidence::Evidence;
use crate::plan::Regime;

/// With fewer, even the smallest and the largest sample are no 95% interval of the median.
const FEW_SAMPLES: u64 = 6;
/// Batches show how much the samples are correlated. They can't make them better than this.
const LEAST_CORRELATED: f64 = 1.0;
/// Fewer batches than this give no interval worth having.
const LEAST_BATCHES: usize = 3;
/// No two runs of one server are closer than this share.
const LEAST_MARGIN: f64 = 0.005;
/// Streams that start together get their first tokens from the same few steps, so their waits are
/// one sample.
const WAVE_MARGIN: f64 = 0.06;
/// Streams that bunch wait for each other's prefill: up to this many times longer, were all their
/// time prefill. Failures bunch them twice as much.
const BUNCHED_WAITS: f64 = 5.0;
/// The slowest requests meet the load's peaks, so a swing of the load moves them this many times as
/// much.
const TAIL_LEVERAGE: f64 = 1.6;
/// A histogram's buckets are this wide, as a share.
const BUCKET: f64 = 0.001;

/// By which the ends of an interval move out.
struct Factors {
    below: f64,
    above: f64,
}

pub(super) fn add(cell: &mut Cell, evidence: &Evidence, sampling: &SamplingError) {
    let wave_step_ms = wave_step_ms(evidence);
    for (metric, path, summary) in cell.summaries_mut() {
        // A class has only the intervals of its own samples.
        if path != metric.path() {
            continue;
        }
        let of_few = few_samples_margin(summary, evidence);
        let mut beyond = bunching(metric, evidence, sampling);
        if sampling.follows_arrivals {
            // A heavier load than the window's slows a server by more than a lighter one speeds it
            // up.
            beyond.above += sampling.of_load;
        }
        let batches = batch_summaries(evidence, metric);
        if let Some(histogram) = evidence.total.histograms.get(&metric.code()) {
            let is_batched = batches.len() >= LEAST_BATCHES;
            let correlated = if metric == Metric::ChunkGap && evidence.plan.is_random() {
                // All streams in a batch wait for the same step, and a long prefill takes several.
                CORRELATED_SAMPLES * evidence.mean_open().max(1.0)
            } else if is_batched || evidence.streams == 1 {
                LEAST_CORRELATED
            } else {
                CORRELATED_SAMPLES
            };
            summary.ci95 = Times::from(histogram).intervals(correlated);
        }
        for statistic in Statistic::ESTIMATES {
            let Some(value) = summary.get(statistic) else {
                continue;
            };
            let known = known_margin(metric, statistic, evidence, sampling);
            let of_batches = batches_margin(&batches, statistic, sampling.memory_factor);
            let mut range = Range::around(value, of_few.max(known).max(of_batches));
            if let Some(of_samples) = summary.interval(statistic) {
                range = range.or(of_samples);
            }
            if is_a_wait(metric) {
                range = range.or(Range {
                    low: (value - wave_step_ms).max(0.0),
                    high: value + wave_step_ms,
                });
            }
            let widening = 1.0 + sampling.bias + BUCKET;
            let range = Range {
                low: range.low / widening / beyond.below,
                high: range.high * widening * beyond.above,
            };
            summary.ci95.insert(statistic.name().into(), range);
        }
    }
}

/// Of streams that start together, those that just miss a step wait for the next. Zero for any
/// other load.
fn wave_step_ms(evidence: &Evidence) -> f64 {
    let is_wave = evidence.plan.workload.is_warm() && !evidence.is_open() && evidence.streams > 1;
    evidence.usual_pause_ms().filter(|_| is_wave).unwrap_or(0.0)
}

fn is_a_wait(metric: Metric) -> bool {
    matches!(metric, Metric::Ttft | Metric::TtftFromSchedule)
}

/// A window that happened to bring less work than usual finds a quicker server.
fn known_margin(
    metric: Metric,
    statistic: Statistic,
    evidence: &Evidence,
    sampling: &SamplingError,
) -> f64 {
    let plan = &evidence.plan;
    // A wait's mean is made by its tail.
    let is_tail = statistic
        .quantile()
        .map_or(is_a_wait(metric), |quantile| quantile > 0.5);
    let of_load = if is_tail && plan.is_random() {
        TAIL_LEVERAGE * sampling.of_load
    } else {
        sampling.of_load
    };
    let margin = if plan.regime() == Regime::Prefill
        || metric == Metric::ChunkGap && !evidence.is_open() && evidence.regime != Regime::Sessions
    {
        0.0
    } else if !is_a_wait(metric) {
        of_load.hypot(sampling.of_speed)
    } else if plan.regime().is_steady() || evidence.is_open() {
        of_load.max(sampling.prefill_share * sampling.of_prompts)
    } else {
        WAVE_MARGIN.max(count_margin(
            plan.means.prompt_variation(),
            evidence.streams.into(),
        ))
    };
    let of_lengths = match (metric, statistic) {
        (Metric::Tpot, _) => sampling.of_first_chunk,
        // A few requests may have missed the long ones, which make a mean.
        (Metric::Latency | Metric::LatencyFromSchedule, Statistic::Mean) => sampling.of_replies,
        (Metric::Ttft | Metric::TtftFromSchedule, Statistic::Mean) => sampling.of_prompts,
        _ => 0.0,
    };
    margin.max(of_lengths).max(LEAST_MARGIN)
}

/// Streams of one size begin evenly spread, and stay so unless something moves them. If it does,
/// they bunch over a longer time than a window's.
fn bunching(metric: Metric, evidence: &Evidence, sampling: &SamplingError) -> Factors {
    let is_even = evidence.regime == Regime::SteadyClosed
        && !evidence.plan.is_random()
        && evidence.streams > 1;
    let is_moved =
        evidence.may_speculate() || evidence.counts.failed > 0 || sampling.of_stopping > 0.0;
    let mut factors = Factors {
        below: 1.0,
        above: 1.0,
    };
    if is_even && is_moved && is_a_wait(metric) {
        let waits = if evidence.counts.failed > 0 {
            2.0 * BUNCHED_WAITS
        } else {
            BUNCHED_WAITS
        };
        factors.above += waits * sampling.prefill_share;
    } else if is_even && is_moved && metric == Metric::Tpot {
        // What a request then waits before its first token, it no longer waits after it.
        factors.below += sampling.prefill_share;
    }
    factors
}

/// The waves of a closed loop that started together are part of its run, and no noise. It has no
/// batches.
fn batch_summaries(evidence: &Evidence, metric: Metric) -> Vec<Summary> {
    if !evidence.regime.is_steady() && !evidence.is_open() {
        return Vec::new();
    }
    evidence.in_batches(metric)
}

/// Times are skewed, so it is Student's interval of their logarithms.
fn batches_margin(batches: &[Summary], statistic: Statistic, factor: f64) -> f64 {
    if batches.len() < LEAST_BATCHES {
        return 0.0;
    }
    let logs: Vec<f64> = batches
        .iter()
        .filter_map(|batch| Some(batch.get(statistic)?.max(BUCKET).ln()))
        .collect();
    half_width(&logs).map_or(0.0, |half_width| (factor * half_width).exp_m1())
}

fn few_samples_margin(summary: &Summary, evidence: &Evidence) -> f64 {
    let mean = summary.mean.unwrap_or(0.0);
    if summary.count >= FEW_SAMPLES || mean <= 0.0 {
        return 0.0;
    }
    let count = summary.count as f64;
    let admitted = ONE_SAMPLE_MARGIN / count.sqrt();
    // Streams that start together wait for different times by their order, and not by chance.
    if evidence.streams > 1 && !evidence.plan.is_random() {
        return admitted;
    }
    let standard_error = summary.stddev.unwrap_or(0.0) / (count - 1.0).sqrt() / mean;
    students_t_95(count - 1.0).map_or(admitted, |t| admitted.max(t * standard_error))
}
