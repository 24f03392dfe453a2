//! The trial of `steady_state`: a cell's estimate of its long run, against that long run.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_stats::median;

use crate::draw::{self, Case};
use crate::product::measure;
use crate::table::{Count, Table};
use crate::truth::{self, Quantity, Time};

const TRUE_REQUESTS: f64 = 30_000.0;
const FIGURES: [(LimitedTime, Time, u8); 4] = [
    (LimitedTime::Tpot, Time::Tpot, 50),
    (LimitedTime::Tpot, Time::Tpot, 90),
    (LimitedTime::Ttft, Time::Ttft, 50),
    (LimitedTime::Ttft, Time::Ttft, 90),
];

pub(crate) struct Outcome {
    is_described: bool,
    is_open: bool,
    /// In the order of `FIGURES`: the interval's half-width, and whether it holds the truth.
    pub(crate) figures: [Option<(f64, bool)>; 4],
    pub(crate) remark: Option<String>,
}

/// None for a cell that can't be trusted.
pub(crate) fn run(seed: u64) -> Option<Outcome> {
    let Case { deployment, load } = draw::steady(seed);
    let cell = measure(&deployment, &load).run.cells.remove(0);
    if !cell.status.is_trusted() {
        return None;
    }
    let truth = truth::brief(&deployment, &load, TRUE_REQUESTS);
    let mut misses = Vec::new();
    let figures = FIGURES.map(|(limited, time, percent)| {
        let estimate = cell
            .steady_state
            .as_ref()?
            .get(limited, f64::from(percent) / 100.0)?;
        let right = truth.get(Quantity::Percentile(time, percent))?;
        let is_held = (estimate.low..=estimate.high).contains(&right);
        let width = (estimate.high - estimate.low) / 2.0 / estimate.value;
        if !is_held {
            misses.push(format!(
                "{time:?} p{percent} {:+.1}% ±{:.1}",
                100.0 * (estimate.value / right - 1.0),
                100.0 * width
            ));
        }
        Some((width, is_held))
    });
    misses.extend(cell.steady_state.is_none().then(|| "none".into()));
    let engine = &deployment.engine;
    Some(Outcome {
        is_described: deployment.is_described(),
        is_open: cell.phase.is_open(),
        figures,
        remark: (!misses.is_empty()).then(|| {
            format!(
                "{} ({} requests) on {} {:?} {} speculate {}: {}",
                cell.label(),
                cell.requests.unwrap_or_default().started,
                deployment.replicas,
                deployment.front,
                engine.steps,
                engine.speculate,
                misses.join(", ")
            )
        }),
    })
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} cells with a steady state", outcomes.len()));
    let described = outcomes.iter().filter(|outcome| outcome.is_described);
    table.share(
        "cells that get it, on servers that the model describes",
        Count::of(described.map(|outcome| outcome.figures[0].is_some())),
        90.0..=100.0,
    );
    for (place, (_, time, percent)) in FIGURES.into_iter().enumerate() {
        let at_a_rate = || {
            outcomes
                .iter()
                .filter(|outcome| outcome.is_open)
                .filter_map(|outcome| outcome.figures[place])
        };
        let name = format!("{time:?} p{percent} at a rate");
        table.share(
            &format!("{name}: its interval holds the truth"),
            Count::of(at_a_rate().map(|(_, is_held)| is_held)),
            92.0..=98.0,
        );
        table.fact(
            &format!("{name}: its half-width, median"),
            &format!(
                "{:.1}%",
                100.0 * median(at_a_rate().map(|(width, _)| width)).unwrap_or(0.0)
            ),
        );
    }
    let held = |is_wanted: fn(&&Outcome) -> bool| {
        Count::of(
            outcomes
                .iter()
                .filter(is_wanted)
                .flat_map(|outcome| outcome.figures)
                .flatten()
                .map(|(_, is_held)| is_held),
        )
    };
    table.share(
        "all four, in a closed loop",
        held(|outcome| !outcome.is_open),
        92.0..=98.0,
    );
    table.share(
        "all four, on servers that the model doesn't describe",
        held(|outcome| !outcome.is_described),
        92.0..=98.0,
    );
}
