//! How far noise alone moves a figure.

use tokenswarm_common::figure::{Figure, Noise, Value};
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Cell, Phase, Range, Statistic, Summary};
use tokenswarm_stats::{Estimate, Z_95, interval, mean};

/// Two runs of one server differ by more than either shows within itself, so no figure is taken as
/// more exact than this share.
const LEAST_NOISE: f64 = 0.01;
/// For a figure that has no interval.
const ASSUMED_NOISE: f64 = 0.05;
/// For a handful of TTFTs.
const SCANT_NOISE: f64 = 0.25;
/// A single wait comes and goes by this much with the hosts' scheduling.
const SCHEDULING_MS: f64 = 1.0;
/// Streams meet each other by chance, so fewer TTFTs than this carry no median either.
const HANDFUL: u64 = 5;

/// Estimates one measure of cells.
#[derive(Clone, Copy)]
pub(crate) struct Estimator {
    measure: Measure,
    /// The share of their requests that both results sent, with the same lengths and times.
    shared_load: f64,
}

impl Estimator {
    pub(crate) fn new(measure: Measure) -> Self {
        Self {
            measure,
            shared_load: 0.0,
        }
    }

    pub(super) fn measure(self) -> Measure {
        self.measure
    }

    /// For a cell of each of two runs with the same seed.
    pub(crate) fn of_same_seed(self, base: &Cell, new: &Cell) -> Self {
        let shared_load = match (span_of_load(base), span_of_load(new)) {
            (Some(base), Some(new)) => {
                let overlap = base.high.min(new.high) - base.low.max(new.low);
                (2.0 * overlap / (base.high - base.low + new.high - new.low)).max(0.0)
            }
            _ => 1.0,
        };
        Self {
            shared_load,
            ..self
        }
    }

    /// The mean over repeats. From three on, their own spread tells the noise.
    pub(crate) fn over(self, cells: &[&Cell]) -> Option<Estimate> {
        let estimates: Vec<_> = cells.iter().filter_map(|cell| self.of(cell)).collect();
        let values: Vec<_> = estimates.iter().map(|estimate| estimate.value).collect();
        let value = mean(values.iter().copied())?;
        let within =
            mean(estimates.iter().map(|estimate| estimate.margin))? / (values.len() as f64).sqrt();
        let between = match values[..] {
            [one, other] => (one - other).abs(),
            _ => interval(value, &values).map_or(0.0, |range| range.high - value),
        };
        Some(Estimate {
            value,
            margin: within.max(between),
        })
    }

    /// All that any repeat's interval holds.
    pub(super) fn reach(self, cells: &[&Cell]) -> Range {
        let mut reach = Range {
            low: f64::MAX,
            high: 0.0,
        };
        for Estimate { value, margin } in cells.iter().filter_map(|cell| self.of(cell)) {
            reach.low = reach.low.min(value - margin);
            reach.high = reach.high.max(value + margin);
        }
        reach
    }

    fn of(self, cell: &Cell) -> Option<Estimate> {
        let figure = self.measure.figure.as_meant_in(cell);
        let spec = figure.spec();
        let statistic = self.measure.statistic.unwrap_or(Statistic::P50);
        let value = match spec.read(cell)? {
            Value::Number(number) => number,
            Value::Count(count) => count as f64,
            Value::Times(times) => times.get(statistic)?,
        };
        let noise = match spec.noise {
            Noise::Assumed => None,
            Noise::OwnSamples => self.time_noise(cell, figure.times(cell)?, statistic),
            Noise::Throughput => throughput_noise(cell).map(|noise| {
                let of_unshared = noise * (1.0 - self.shared_load).sqrt();
                cell.same_seed_margin.unwrap_or(noise).max(of_unshared)
            }),
            Noise::ThroughputAndAttainment => relative(value, cell.goodput_requests_per_s_ci95)
                .filter(|noise| noise.is_finite())
                .or(Some(goodput_noise(cell))),
            Noise::MedianTtft => self.time_noise(cell, cell.ttft_ms.as_ref()?, Statistic::P50),
            Noise::MedianTpot => cell
                .tpot_ms
                .as_ref()
                .and_then(|tpot| self.time_noise(cell, tpot, Statistic::P50)),
        };
        let margin = value * noise.unwrap_or(ASSUMED_NOISE).max(LEAST_NOISE);
        // A TPOT is a mean over many waits.
        let least_margin = if spec.is_times() && figure != Figure::Tpot {
            SCHEDULING_MS
        } else {
            0.0
        };
        Some(Estimate {
            value,
            margin: margin.max(least_margin),
        })
    }

    /// The largest of what is known to move it, as a share.
    fn time_noise(self, cell: &Cell, times: &Summary, statistic: Statistic) -> Option<f64> {
        let of_samples = relative(times.get(statistic)?, times.interval(statistic));
        if !cell.rough_intervals {
            return of_samples;
        }
        // A closed loop's times swing with its speed. An open loop's speed swings with its arrivals.
        let of_speed = throughput_noise(cell).filter(|_| !cell.phase.is_open());
        // A prefill is alone, so a handful will do there.
        let is_handful = self.measure.figure == Figure::Ttft
            && times.count < HANDFUL
            && cell.phase != Phase::Prefill;
        [of_samples, of_speed, is_handful.then_some(SCANT_NOISE)]
            .into_iter()
            .flatten()
            .reduce(f64::max)
    }
}

/// Which part of the seed's load a window held. Arrivals follow the clock, and a closed loop gets
/// on with its tokens. None for a cell that is a whole run.
fn span_of_load(cell: &Cell) -> Option<Range> {
    let pace = if cell.phase.is_open() {
        1.0
    } else {
        cell.work()?.0
    };
    let start_s = cell.warmup_s?;
    Some(Range {
        low: pace * start_s,
        high: pace * (start_s + cell.measured_s?),
    })
}

/// The interval's longer side, as a share of the value.
fn relative(value: f64, interval: Option<Range>) -> Option<f64> {
    let Range { low, high } = interval?;
    Some((high - value).max(value - low) / value)
}

fn throughput_noise(cell: &Cell) -> Option<f64> {
    match cell.output_tokens_per_s {
        Some(tokens) if cell.audio_seconds_per_s.is_none() => {
            relative(tokens, cell.output_tokens_per_s_ci95)
        }
        _ => relative(cell.requests_per_s?, cell.requests_per_s_ci95),
    }
}

/// Which requests meet the SLO is chance too, and a share near a half swings the most.
fn goodput_noise(cell: &Cell) -> f64 {
    let started = cell.requests.map_or(0, |requests| requests.started);
    let of_attainment = match cell.slo_attainment {
        Some(share) if share > 0.0 && started > 0 => {
            Z_95 * ((1.0 - share) / (share * started as f64)).sqrt()
        }
        _ => 0.0,
    };
    throughput_noise(cell)
        .unwrap_or(ASSUMED_NOISE)
        .hypot(of_attainment)
}
