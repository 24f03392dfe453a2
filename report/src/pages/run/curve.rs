//! What the tables of a mix's or a file's cells have in common: their order, labels, percentiles and outcomes.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::Statistic::{self, P90, P95, P99};
use tokenswarm_common::result::{Cell, Phase, Run};
use tokenswarm_common::slo::{ROUNDING, Slo};
use tokenswarm_common::units::rate;

use crate::document::{Entry, Tone};

/// The cells that have a mix or a file. A search's are put in order of their load, which makes them
/// its curve.
pub(crate) fn curve(run: &Run) -> Vec<&Cell> {
    let mut cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.workload.is_some())
        .collect();
    if run.is_search() {
        cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
    }
    cells
}

/// The percentile that a table shows beside the median: the SLO's own, or else the p99.
pub(super) fn tail_of(run: &Run, time: LimitedTime) -> Statistic {
    let slo = run
        .workload
        .slo
        .as_deref()
        .and_then(|slo| Slo::parse(slo).ok());
    let of_tenants = || {
        run.cells
            .iter()
            .filter(|cell| cell.has_tenants)
            .flat_map(Cell::clauses)
    };
    let clauses = || {
        slo.iter()
            .flat_map(|slo| slo.clauses.clone())
            .chain(of_tenants())
    };
    let is_limited = |statistic: &Statistic, is_of_the_time: bool| {
        clauses().any(|clause| {
            clause
                .limit
                .is_some_and(|limit| limit.time == time || !is_of_the_time)
                && statistic
                    .quantile()
                    .is_some_and(|share| (share - clause.share).abs() < ROUNDING)
        })
    };
    let first = |is_of_the_time| {
        [P99, P95, P90]
            .into_iter()
            .find(|tail| is_limited(tail, is_of_the_time))
    };
    first(true).or_else(|| first(false)).unwrap_or(P99)
}

/// A rate is without the name of its workload, where all cells have the same.
pub(super) fn short_label(run: &Run, cell: &Cell) -> String {
    let is_shared = run
        .cells
        .iter()
        .all(|other| other.workload == cell.workload);
    let load = if is_shared && cell.phase == Phase::Rate {
        format!("at {}/s", rate(cell.load()))
    } else {
        cell.load_label()
    };
    cell.occasion()
        .map_or(load.clone(), |occasion| format!("{load}\n({occasion})"))
}

pub(crate) fn outcome(cell: &Cell) -> Entry {
    if cell.slo_met == Some(true) {
        Entry::verdict(Tone::Good, "Met")
    } else if cell.is_slo_undecided() {
        Entry::verdict(Tone::Mind, "Undecided")
    } else {
        Entry::verdict(Tone::Bad, "Missed")
    }
}
