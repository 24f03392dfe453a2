//! One number that can be compared, and how far chance alone moves it.

use tokenswarm_common::figure::{Better, Figure, Noise, Value};
use tokenswarm_common::result::{Cell, Phase, Range, Statistic, Summary};
use tokenswarm_stats::{Z_95, interval, mean};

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

const STATISTICS: [Statistic; 5] = [
    Statistic::Mean,
    Statistic::P50,
    Statistic::P90,
    Statistic::P95,
    Statistic::P99,
];

/// A value, and half the width of its 95% interval.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) value: f64,
    pub(super) margin: f64,
}

/// A figure that has a rule in the list of figures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Measure {
    figure: Figure,
    /// Of a distribution of times.
    statistic: Option<Statistic>,
    /// The share of their requests that both results sent, with the same lengths and times.
    shared_load: f64,
}

impl Measure {
    pub(super) const THROUGHPUT: Self = Self::number(Figure::Throughput);
    pub(super) const GOODPUT: Self = Self::number(Figure::Goodput);
    pub(super) const MEDIAN_TPOT: Self = Self::time(Figure::Tpot, Statistic::P50);
    /// Every comparison shows these.
    pub(super) const USUAL: [Self; 5] = [
        Self::THROUGHPUT,
        Self::GOODPUT,
        Self::time(Figure::Ttft, Statistic::P50),
        Self::time(Figure::Ttft, Statistic::P99),
        Self::MEDIAN_TPOT,
    ];

    /// Those of whole replies also show these.
    pub(super) const OF_WHOLE_REPLIES: [Self; 2] = [
        Self::time(Figure::Latency, Statistic::P50),
        Self::time(Figure::Latency, Statistic::P99),
    ];

    const fn number(figure: Figure) -> Self {
        Self {
            figure,
            statistic: None,
            shared_load: 0.0,
        }
    }

    const fn time(figure: Figure, statistic: Statistic) -> Self {
        Self {
            figure,
            statistic: Some(statistic),
            shared_load: 0.0,
        }
    }

    /// Reads `throughput` or `ttft.p99`. A time without a statistic is its median.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = Vec::new();
        let mut times = Vec::new();
        for figure in Figure::all() {
            let spec = figure.spec();
            let Some(rule) = spec.rule else { continue };
            if spec.is_times() {
                if text == rule.name {
                    return Ok(Self::time(figure, Statistic::P50));
                }
                let measures = STATISTICS.map(|statistic| Self::time(figure, statistic));
                if let Some(measure) = measures.into_iter().find(|measure| measure.name() == text) {
                    return Ok(measure);
                }
                times.push(rule.name);
            } else {
                if text == rule.name {
                    return Ok(Self::number(figure));
                }
                numbers.push(rule.name);
            }
        }
        Err(format!(
            "name {}, or one of {} with .mean, .p50, .p90, .p95 or .p99",
            numbers.join(", "),
            times.join(", ")
        ))
    }

    /// It moves with the contexts that a warm cell's streams reach.
    pub(super) fn follows_the_context(self) -> bool {
        self.figure != Figure::Ttft
    }

    /// For a cell of each of two runs with the same seed.
    pub(super) fn of_same_seed(self, base: &Cell, new: &Cell) -> Self {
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

    /// As in `--fail-on`.
    pub(super) fn name(self) -> String {
        let figure = self.figure.spec().rule.map_or("", |rule| rule.name);
        match self.statistic {
            Some(statistic) => format!("{figure}.{}", statistic.name()),
            None => figure.into(),
        }
    }

    pub(super) fn is_better_lower(self) -> bool {
        self.figure
            .spec()
            .rule
            .is_some_and(|rule| rule.better == Better::Lower)
    }

    /// The reason, if this cell withholds it.
    pub(super) fn why_withheld(self, cell: &Cell) -> Option<&str> {
        let path = self.figure.as_meant_in(cell).spec().path;
        match self.statistic {
            Some(statistic) => cell.why_withheld(&format!("{path}.{}", statistic.name())),
            None => cell.why_withheld(path).or(cell
                .why_withheld(Figure::PrefillSpeed.spec().path)
                .filter(|_| self.figure == Figure::Throughput)),
        }
    }

    /// Whether the cell measured it by an earlier definition.
    pub(super) fn is_redefined_in(self, cell: &Cell) -> bool {
        cell.redefined
            .iter()
            .any(|path| path == self.figure.spec().path)
    }

    /// The mean over repeats. From three on, their own spread tells the noise.
    pub(super) fn over(self, cells: &[&Cell]) -> Option<Estimate> {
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
        let figure = self.figure.as_meant_in(cell);
        let spec = figure.spec();
        let statistic = self.statistic.unwrap_or(Statistic::P50);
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
        let is_handful =
            self.figure == Figure::Ttft && times.count < HANDFUL && cell.phase != Phase::Prefill;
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
