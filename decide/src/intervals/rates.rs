//! The intervals of the throughput, of the rates that follow from it, and of the SLO's attainment.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Range, Regime, Sampling, Slice};
use tokenswarm_stats::{Estimate, design_effect, ratio_margin, wilson};

use crate::slo::limited_samples;

pub(super) fn add(cell: &mut Cell, sampling: &Sampling, speed: Option<f64>) {
    let margins = if follows_arrivals(cell) {
        [
            of_arrivals(sampling, cell.output_tokens_per_s, |slice| {
                slice.served_tokens
            }),
            of_arrivals(sampling, cell.requests_per_s, |slice| slice.served),
        ]
    } else {
        [of_servers_work(cell, sampling, speed).map(|margin| margin.hypot(sampling.wander)); 2]
    };
    let interval = |value: Option<f64>, margin: Option<f64>| {
        Some(
            Estimate::new(
                value.filter(|value| *value > 0.0)?,
                margin?.hypot(sampling.unseen) + sampling.bias,
            )
            .interval(),
        )
    };
    cell.output_tokens_per_s_ci95 = interval(cell.output_tokens_per_s, margins[0]);
    cell.requests_per_s_ci95 = interval(cell.requests_per_s, margins[1]);
    if cell.has_tenants {
        let all = cell.slo_requests.unwrap_or(0) as f64;
        cell.slo_attainment_ci95 = sum_of_tenants(cell, |class| {
            Some((
                class.slo_attainment_ci95?,
                class.judged_requests()? as f64 / all,
            ))
        });
        cell.goodput_requests_per_s_ci95 = sum_of_tenants(cell, |class| {
            Some((class.goodput_requests_per_s_ci95?, 1.0))
        });
    } else {
        cell.slo_attainment_ci95 = attainment(cell, sampling);
        cell.goodput_requests_per_s_ci95 = goodput(cell);
    }
}

/// Of the classes with an SLO, each with its interval and its weight. They share a server, so their errors are taken to add up.
fn sum_of_tenants(cell: &Cell, part: impl Fn(&Cell) -> Option<(Range, f64)>) -> Option<Range> {
    let mut judged = cell
        .tenants()
        .iter()
        .filter(|class| !class.slo.is_empty())
        .peekable();
    judged.peek()?;
    judged.try_fold(
        Range {
            low: 0.0,
            high: 0.0,
        },
        |sum, class| {
            let (range, weight) = part(class)?;
            Some(Range {
                low: sum.low + weight * range.low,
                high: sum.high + weight * range.high,
            })
        },
    )
}

/// The server took what it was offered, so its speed doesn't move the throughput.
pub(crate) fn follows_arrivals(cell: &Cell) -> bool {
    cell.phase.is_open() && cell.warmup_s.is_some() && cell.kept_up()
}

/// The slices count a request where it was planned, and the figure where its tokens fell. So the
/// two differ by the window's edges.
fn of_arrivals(
    sampling: &Sampling,
    measured: Option<f64>,
    amount: fn(&Slice) -> f64,
) -> Option<f64> {
    let sum = |of: fn(&Slice) -> f64| sampling.slices.iter().map(of).sum::<f64>();
    let of_edges = (measured? * sum(|slice| slice.seconds) / sum(amount)).ln();
    Some(of_slices(sampling, amount)?.max(of_edges.abs()))
}

fn of_slices(sampling: &Sampling, amount: fn(&Slice) -> f64) -> Option<f64> {
    ratio_margin(&Vec::from_iter(
        sampling
            .slices
            .iter()
            .map(|slice| (amount(slice), slice.seconds)),
    ))
}

fn of_servers_work(cell: &Cell, sampling: &Sampling, speed: Option<f64>) -> Option<f64> {
    if sampling.regime == Regime::WarmStreams {
        // A step may fall on either side of the window's edge.
        let steps = cell.chunk_gap_ms.as_ref()?.count as f64 / f64::from(cell.streams());
        let of_edge = if sampling.forecast.is_some() {
            0.0
        } else {
            1.0 / steps
        };
        return Some(speed?.hypot(of_edge));
    }
    if sampling.regime == Regime::SteadyClosed && cell.ttft_ms.is_none() {
        // Whole replies have their rate from their latency. Their seconds show only their waves.
        return sampling.samples(Metric::Latency)?.mean_margin();
    }
    of_slices(sampling, |slice| slice.tokens)
}

/// Wilson's interval, for as many independent requests as the slices show them to be worth.
fn attainment(cell: &Cell, sampling: &Sampling) -> Option<Range> {
    let share = cell.slo_attainment?;
    // Behind a backlog, ever fewer requests meet a limit on waiting.
    if sampling.regime.is_steady() && cell.has_fault(CheckId::Backlog) {
        return Some(Range {
            low: 0.0,
            high: share,
        });
    }
    let judged = sampling
        .slices
        .iter()
        .map(|slice| (slice.met, slice.met + slice.missed));
    let range = wilson(
        share,
        cell.judged_requests()? as f64 / design_effect(&Vec::from_iter(judged))?,
    );

    // The requests that a slower server would push over a limit, and a quicker one under it.
    let [mut lost, mut gained] = [0.0; 2];
    let factor = sampling.wander_of_times().exp();
    for limit in cell.clauses().filter_map(|clause| clause.limit) {
        if let Some(samples) = limited_samples(sampling, limit) {
            let [tighter, same, looser] = [1.0 / factor, 1.0, factor]
                .map(|factor| samples.share_over(limit.millis() * factor));
            lost += tighter - same;
            gained += same - looser;
        }
    }
    Some(Range {
        low: (share - (share - range.low).hypot(lost)).max(0.0),
        high: (share + (range.high - share).hypot(gained)).min(1.0),
    })
}

fn goodput(cell: &Cell) -> Option<Range> {
    let goodput = cell.goodput_requests_per_s?;
    let (rate, attainment) = (cell.requests_per_s_ci95?, cell.slo_attainment_ci95?);
    if goodput == 0.0 {
        return Some(Range {
            low: 0.0,
            high: rate.high * attainment.high,
        });
    }
    let product = Estimate::within(cell.requests_per_s?, rate)
        .times(Estimate::within(cell.slo_attainment?, attainment));
    Some(
        Estimate {
            value: goodput,
            ..product
        }
        .interval(),
    )
}
