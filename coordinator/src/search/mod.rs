//! The search for the highest load that meets the SLO. Each step follows from the cells so far, so it can be resumed.

mod step;
mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

use step::{Probe, Step};
use tokenswarm_common::result::{Cell, Phase, Run, Status, Workload};
use tokenswarm_common::slo::Slo;

use crate::settings::{Length, Matrix, SearchRange};

/// A probe at this load, of the same requests as `like`.
pub(crate) fn cell(range: SearchRange, load: f64, like: &Cell) -> Cell {
    let (phase, rate_per_s, concurrency) = if range.is_rate {
        (Phase::Rate, Some(load), None)
    } else {
        (Phase::Decode, None, Some(load as u32))
    };
    Cell {
        phase,
        rate_per_s,
        concurrency,
        confirms: false,
        ..like.as_planned()
    }
}

/// Adds the next probe to the run, or else the answer.
pub(crate) fn go_on(range: SearchRange, slo: &Slo, run: &mut Run) {
    let probes: Vec<_> = run
        .cells
        .iter()
        .map(|cell| probe(cell, slo, &run.workload))
        .collect();
    match step::next(range, &probes) {
        Step::Probe { load, confirms } => run.cells.push(Cell {
            confirms,
            ..cell(range, load, &run.cells[0])
        }),
        Step::Done { confirmed } => {
            run.search = Some(summary::of(range, slo, run, &probes, confirmed))
        }
    }
}

fn probe(cell: &Cell, slo: &Slo, workload: &Workload) -> Probe {
    let served = cell.requests_per_s.filter(|served| {
        *served > 0.0
            && cell
                .offered_requests_per_s
                .is_some_and(|offered| *served < 0.9 * offered)
    });
    let passes = cell.slo_met == Some(true)
        && cell.kept_up()
        && !matches!(cell.status, Status::Failed | Status::ClientLimited);
    Probe {
        load: cell.load(),
        passes,
        confirms: cell.confirms,
        // The probes share one draw of arrivals, and the search has climbed as far as its luck allows.
        is_conclusive: cell
            .requests
            .is_some_and(|requests| requests.started >= slo.requests_needed())
            && (cell.confirms || cell.luck(workload) == 1.0),
        capacity: served.filter(|served| {
            cell.status == Status::Saturated
                && !passes
                && served * cell.measured_s.unwrap_or(0.0) >= 10.0
                && (!cell.kept_up() || cell.active_requests_mean > Some(2.0))
        }),
        open: cell.active_requests_mean,
        attainment: cell.slo_attainment.unwrap_or(0.0),
    }
}

/// How long a cell is to be. A probe needs a few requests, and one that confirms enough for the SLO's percentiles.
pub(crate) fn length(matrix: &Matrix, cell: &Cell, cells: &[Cell]) -> Length {
    let (Some(slo), Some(_), Length::Timed { duration, warmup }) =
        (&matrix.slo, matrix.search, matrix.length)
    else {
        return matrix.length;
    };
    let needed = slo.requests_needed() as f64;
    let requests = if cell.confirms {
        needed + 3.0 * needed.sqrt()
    } else {
        5.0
    };
    // Where no request ended, each takes longer than the window did.
    let pace = |other: &Cell| {
        other
            .requests_per_s
            .filter(|rate| *rate > 0.0)
            .or(Some(other.load() / other.measured_s?))
    };
    let lighter = || {
        cells
            .iter()
            .filter(|other| other.load() <= cell.load())
            .filter_map(|other| other.requests_per_s)
    };
    let same = cells
        .iter()
        .rfind(|other| other.load() == cell.load() && other.measured_s.is_some());
    let rate = cell
        .rate_per_s
        .or(same.and_then(pace))
        .or_else(|| lighter().reduce(f64::max).filter(|rate| *rate > 0.0));
    let least = Duration::from_secs(rate.map_or(0, |rate| (requests / rate).ceil() as u64));
    Length::Timed {
        duration: duration.max(least),
        warmup,
    }
}
