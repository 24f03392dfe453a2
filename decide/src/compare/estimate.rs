//! One figure of a cell, with its interval.

use tokenswarm_common::figure::{Noise, Value};
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Cell, Statistic, Summary};
use tokenswarm_stats::{Estimate, half_width, mean, wilson};

/// A figure without an interval, such as one in another tool's file, is taken to repeat within
/// this share. That may show a change, and never proves that there was none.
const ASSUMED_MARGIN: f64 = 0.05;
/// What is assumed of a time that only a handful of requests had.
const SCANT_MARGIN: f64 = 0.25;
const HANDFUL: u64 = 5;
/// From so many on, repeats tell their own spread.
const ENOUGH_REPEATS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimated {
    pub(crate) estimate: Estimate,
    /// Its interval isn't assumed.
    pub(crate) is_measured: bool,
}

pub(crate) fn value(measure: Measure, cell: &Cell) -> Option<f64> {
    match measure.figure.as_meant_in(cell).spec().read(cell)? {
        Value::Number(number) => Some(number),
        Value::Count(count) => Some(count as f64),
        Value::Times(times) => times.get(measure.statistic.unwrap_or(Statistic::P50)),
    }
}

impl Estimated {
    pub(crate) fn of(measure: Measure, cell: &Cell) -> Option<Self> {
        let value = value(measure, cell)?;
        let figure = measure.figure.as_meant_in(cell);
        let of_time = |times: Option<&Summary>, statistic| {
            let times = times.filter(|_| !cell.rough_intervals)?;
            Some(Estimate::within(
                times.get(statistic)?,
                times.interval(statistic)?,
            ))
        };
        let of_rate = |rate: Option<f64>, range: Option<_>| Some(Estimate::within(rate?, range?));
        let own = match figure.spec().noise {
            Noise::Unknown => None,
            Noise::OwnSamples => of_time(
                figure.times(cell),
                measure.statistic.unwrap_or(Statistic::P50),
            ),
            Noise::Throughput => of_rate(
                cell.output_tokens_per_s
                    .filter(|_| cell.audio_seconds_per_s.is_none()),
                cell.output_tokens_per_s_ci95,
            )
            .or(of_rate(cell.requests_per_s, cell.requests_per_s_ci95)),
            Noise::ThroughputAndAttainment => {
                of_rate(Some(value), cell.goodput_requests_per_s_ci95)
            }
            Noise::MedianTtft => {
                of_time(cell.ttft_ms.as_ref(), Statistic::P50).map(Estimate::inverse)
            }
            Noise::Steps
                if cell.tokens_per_step.is_some()
                    && let Some(gap) = of_time(cell.chunk_gap_ms.as_ref(), Statistic::Mean) =>
            {
                Some(gap.inverse())
            }
            Noise::MedianTpot | Noise::Steps => {
                of_time(cell.tpot_ms.as_ref(), Statistic::P50).map(Estimate::inverse)
            }
        };
        let is_scant = figure
            .times(cell)
            .is_some_and(|times| times.count < HANDFUL);
        let mut assumed = Estimate::new(
            value,
            if is_scant {
                SCANT_MARGIN
            } else {
                ASSUMED_MARGIN
            },
        );
        if matches!(figure.spec().noise, Noise::ThroughputAndAttainment)
            && let Some((met, requests)) = cell.slo_attainment.zip(cell.requests)
        {
            assumed = assumed.times(Estimate::within(met, wilson(met, requests.started as f64)));
        }
        Some(Self {
            estimate: Estimate {
                value,
                ..own.unwrap_or(assumed)
            },
            is_measured: own.is_some(),
        })
    }

    /// The mean over a cell's repeats.
    pub(crate) fn over(measure: Measure, cells: &[&Cell]) -> Option<Self> {
        Self::mean(&Vec::from_iter(
            cells.iter().filter_map(|cell| Self::of(measure, cell)),
        ))
    }

    pub(crate) fn mean(repeats: &[Self]) -> Option<Self> {
        let estimates = || repeats.iter().map(|repeat| repeat.estimate);
        let values: Vec<_> = estimates().map(|estimate| estimate.value).collect();
        let value = mean(values.iter().copied())?;
        if repeats.len() >= ENOUGH_REPEATS {
            let margin = half_width(&values)? / value.max(f64::MIN_POSITIVE);
            return Some(Self {
                estimate: Estimate::new(value, margin),
                is_measured: true,
            });
        }
        let apart = (values[0] - values[values.len() - 1]).abs() / value.max(f64::MIN_POSITIVE);
        let side = |side: fn(Estimate) -> f64| {
            Some(apart.max(mean(estimates().map(side))? / (repeats.len() as f64).sqrt()))
        };
        Some(Self {
            estimate: Estimate {
                value,
                below: side(|estimate| estimate.below)?,
                above: side(|estimate| estimate.above)?,
            },
            is_measured: repeats.iter().all(|repeat| repeat.is_measured),
        })
    }
}
