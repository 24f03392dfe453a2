//! The search for the highest load that meets the SLO. Each step follows from the cells so far, so
//! it can be resumed.

mod probe;
mod step;
mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

use probe::Probe;
use step::Step;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::slo::Slo;

use super::cell_key::{CellKey, Load};
use crate::experiment::{Axis, Search};

/// A probe that only narrows the bracket needs no more requests than this.
const NARROWING_REQUESTS: f64 = 5.0;
/// One that confirms is planned with this many standard deviations to spare, since the number of
/// arrivals is random.
const SPARE_DEVIATIONS: f64 = 3.0;
/// For the estimate of the time left.
const USUAL_PROBES: usize = 9;

pub(super) fn load_at(axis: Axis, load: f64) -> Load {
    match axis {
        Axis::Rate => Load::Rate(load),
        Axis::Streams => Load::Streams(load as u32),
    }
}

/// Adds the next probe to the run, or else the answer.
pub(super) fn advance(search: &Search, run: &mut Run) {
    let probes: Vec<_> = run
        .cells
        .iter()
        .map(|cell| Probe::of(cell, &search.slo, &run.workload))
        .collect();
    match step::next(search.range, &probes) {
        Step::Probe { load, confirms } => {
            let key = CellKey {
                load: load_at(search.range.axis, load),
                confirms,
                ..CellKey::of(&run.cells[0])
            };
            run.cells.push(key.to_cell());
        }
        Step::Done { confirmed } => {
            run.search = Some(summary::summarize(search, run, &probes, confirmed))
        }
    }
}

/// A probe needs a few requests, and one that confirms needs enough for the SLO's percentiles.
pub(super) fn least_duration(slo: &Slo, key: &CellKey, cells: &[Cell]) -> Duration {
    let needed = slo.requests_needed() as f64;
    let requests = if key.confirms {
        needed + SPARE_DEVIATIONS * needed.sqrt()
    } else {
        NARROWING_REQUESTS
    };
    let rate = match key.load {
        Load::Rate(rate) => Some(rate),
        load => expected_rate(load.streams().into(), cells),
    };
    Duration::from_secs(rate.map_or(0, |rate| (requests / rate).ceil() as u64))
}

/// A closed loop's requests a second: as in the latest probe of as many streams, or else in the
/// best of fewer.
fn expected_rate(streams: f64, cells: &[Cell]) -> Option<f64> {
    if let Some(same) = cells
        .iter()
        .rfind(|cell| cell.load() == streams && cell.measured_s.is_some())
    {
        return match same.requests_per_s {
            Some(rate) if rate > 0.0 => Some(rate),
            // No request ended, so each takes longer than the window did.
            _ => Some(streams / same.measured_s?),
        };
    }
    let lighter = cells.iter().filter(|cell| cell.load() <= streams);
    lighter
        .filter_map(|cell| cell.requests_per_s)
        .reduce(f64::max)
        .filter(|rate| *rate > 0.0)
}

/// A guess, which counts the probe that is due.
pub(super) fn probes_left(cells: &[Cell]) -> usize {
    if cells.iter().any(|cell| cell.confirms) {
        1
    } else {
        USUAL_PROBES.saturating_sub(cells.len()).max(2)
    }
}
