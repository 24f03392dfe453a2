//! From what was observed to a cell's figures and verdict, and from all cells to a diagnosis. It is
//! pure: no clock, no I/O.

mod adjust;
mod checks;
mod classes;
mod cluster;
mod diagnosis;
mod disturbance;
mod draw;
mod drift;
mod evidence;
mod figures;
mod growth;
mod misses;
mod notes;
mod outliers;
mod pass;
mod sampling;
mod settling;
mod stalls;
#[cfg(test)]
mod tests;
mod token_time;
mod upstream;
mod withhold;

pub(crate) use diagnosis::diagnose;
pub(crate) use disturbance::{Disturbance, disturbance};
pub(crate) use evidence::Evidence;
pub(crate) use growth::mark_outgrown;
pub(crate) use outliers::is_out_of_line;
pub(crate) use pass::pass;
use tokenswarm_common::result::Cell;
use tokenswarm_decide::intervals::{self, Repeats};

/// The cell with its figures, checks, intervals and notes, less what its samples can't support.
pub(crate) fn cell(evidence: &Evidence) -> Cell {
    let mut cell = evidence.plan.to_cell();
    cell.method = Some(Cell::METHOD);
    cell.partial = evidence.is_partial();
    cell.ended_early = evidence.measured.ended_early;
    figures::add_requests(&mut cell, evidence);
    cluster::add(&mut cell, evidence);
    let mut doubts = Vec::new();
    if evidence.has_figures() {
        figures::add_figures(&mut cell, evidence);
        doubts = checks::judge(&mut cell, evidence);
        cluster::add_bottleneck(&mut cell, evidence);
        cell.overdue = figures::overdue(&cell, evidence);
        cell.sampling = Some(sampling::of(&cell, evidence));
        adjust::apply(&mut cell, evidence);
        withhold::apply(&mut cell, evidence, &doubts);
        figures::add_steps(&mut cell, evidence);
    } else {
        checks::judge_without_figures(&mut cell, evidence);
    }
    classes::add(&mut cell, evidence, &doubts);
    if cell.has_tenants {
        tokenswarm_decide::slo::conclude_tenants(&mut cell);
    } else if let Some(slo) = &evidence.plan.rules.slo {
        tokenswarm_decide::slo::judge(&mut cell, slo, &evidence.total);
    }
    intervals::add(&mut cell, &Repeats::default());
    if evidence.has_figures() {
        notes::add(&mut cell, evidence);
    }
    figures::finish(&mut cell, evidence);
    cell
}
