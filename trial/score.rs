//! A cell's figures against their right values.

use tokenswarm_common::result::{Cell, Phase, Range, Statistic, Summary};

use crate::truth::Quantity::{Attainment, Goodput, Mean, Percentile, RequestRate, Throughput};
use crate::truth::Time::{ChunkGap, FirstAnswer, Latency, Tpot, Ttft};
use crate::truth::{Quantity, Time, Truth};

const RATE_TOLERANCE: f64 = 0.05;
const TIME_TOLERANCE: f64 = 0.15;
/// Of all requests, and not of the attainment.
const ATTAINMENT_TOLERANCE: f64 = 0.05;
/// The product keeps times in microseconds.
const RESOLUTION_MS: f64 = 0.002;

pub(crate) const SCORED: [Quantity; 19] = [
    Throughput,
    RequestRate,
    Attainment,
    Goodput,
    Mean(Ttft),
    Percentile(Ttft, 50),
    Percentile(Ttft, 90),
    Percentile(Ttft, 99),
    Percentile(FirstAnswer, 50),
    Mean(Tpot),
    Percentile(Tpot, 50),
    Percentile(Tpot, 90),
    Percentile(Tpot, 99),
    Percentile(ChunkGap, 50),
    Percentile(ChunkGap, 99),
    Mean(Latency),
    Percentile(Latency, 50),
    Percentile(Latency, 90),
    Percentile(Latency, 99),
];

/// A figure that a cell gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reported {
    pub(crate) value: f64,
    pub(crate) interval: Option<Range>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Score {
    pub(crate) quantity: Quantity,
    pub(crate) reported: Reported,
    pub(crate) right: f64,
}

pub(crate) fn name(quantity: Quantity) -> String {
    let time = |time| match time {
        Ttft => "TTFT",
        FirstAnswer => "first answer",
        Tpot => "TPOT",
        ChunkGap => "chunk gap",
        Latency => "latency",
    };
    match quantity {
        Throughput => "throughput".into(),
        RequestRate => "requests/s".into(),
        Attainment => "attainment".into(),
        Goodput => "goodput".into(),
        Mean(of) => format!("{} mean", time(of)),
        Percentile(of, percent) => format!("{} p{percent}", time(of)),
    }
}

/// None if it is withheld, or wasn't measured.
pub(crate) fn reported(cell: &Cell, quantity: Quantity) -> Option<Reported> {
    let of_time = |time, statistic| {
        let times = times(cell, time);
        Some((times?.get(statistic)?, times?.interval(statistic)))
    };
    let (value, interval) = match quantity {
        Throughput => (cell.output_tokens_per_s?, cell.output_tokens_per_s_ci95),
        RequestRate => (cell.requests_per_s?, cell.requests_per_s_ci95),
        Attainment => (cell.slo_attainment?, cell.slo_attainment_ci95),
        Goodput => (
            cell.goodput_requests_per_s?,
            cell.goodput_requests_per_s_ci95,
        ),
        Mean(time) => of_time(time, Statistic::Mean)?,
        Percentile(time, percent) => of_time(time, format!("p{percent}").parse().ok()?)?,
    };
    Some(Reported { value, interval })
}

fn times(cell: &Cell, time: Time) -> Option<&Summary> {
    match time {
        Ttft => cell.ttft_ms.as_ref(),
        FirstAnswer => cell
            .first_answer_ms
            .as_ref()
            .filter(|_| cell.reasoning_share > Some(0.0)),
        Tpot => cell.tpot_ms.as_ref(),
        ChunkGap => cell.chunk_gap_ms.as_ref(),
        Latency => cell.latency_ms.as_ref(),
    }
}

/// An overloaded open loop has no steady-state figure but its throughput. A prefill row is its median.
pub(crate) fn scores(cell: &Cell, truth: &Truth) -> Vec<Score> {
    let quantities: &[Quantity] = if cell.phase == Phase::Prefill {
        &[Percentile(Ttft, 50)]
    } else if truth.is_overloaded() && cell.batch_size.is_some() {
        &[RequestRate]
    } else if truth.is_overloaded() {
        &[Throughput]
    } else {
        &SCORED
    };
    let score = |quantity: &Quantity| {
        Some(Score {
            quantity: *quantity,
            reported: reported(cell, *quantity)?,
            right: truth.get(*quantity)?,
        })
    };
    quantities.iter().filter_map(score).collect()
}

pub(crate) fn is_past_tolerance(quantity: Quantity, value: f64, right: f64) -> bool {
    let tolerance = match quantity {
        Attainment => ATTAINMENT_TOLERANCE,
        Throughput | RequestRate | Goodput | Mean(Tpot) | Percentile(Tpot, _) => {
            RATE_TOLERANCE * right
        }
        Mean(_) | Percentile(..) => TIME_TOLERANCE * right + RESOLUTION_MS,
    };
    (value - right).abs() > tolerance
}

impl Score {
    /// Whether its interval, made so many times as wide, holds the right value.
    pub(crate) fn is_within(&self, widths: f64) -> bool {
        let value = self.reported.value;
        let Range { low, high } = self.reported.interval.unwrap_or(Range {
            low: value,
            high: value,
        });
        let slack = if matches!(self.quantity, Mean(_) | Percentile(..)) {
            RESOLUTION_MS
        } else {
            f64::EPSILON
        };
        (value - widths * (value - low) - slack..=value + widths * (high - value) + slack)
            .contains(&self.right)
    }

    /// It misses both its tolerance and that interval.
    pub(crate) fn is_wrong(&self, widths: f64) -> bool {
        is_past_tolerance(self.quantity, self.reported.value, self.right) && !self.is_within(widths)
    }

    pub(crate) fn describe(&self) -> String {
        let interval = self.reported.interval.map_or(String::new(), |range| {
            format!(" ({:.3} to {:.3})", range.low, range.high)
        });
        format!(
            "{} {:.3}{interval} for {:.3}",
            name(self.quantity),
            self.reported.value,
            self.right
        )
    }
}
