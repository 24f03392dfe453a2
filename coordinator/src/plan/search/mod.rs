//! The search for the highest load that meets the SLO. Each step follows from the cells so far, so
//! it can be resumed.

mod crossing;
mod probe;
mod sizing;
mod step;
mod summary;
#[cfg(test)]
mod tests;

use probe::Probe;
pub(super) use sizing::{probes_left, seed_true_to_label, size_probe};
use step::Step;
use tokenswarm_common::result::Run;

use super::cell_key::{CellKey, Load};
use super::cell_plan::CellPlan;
use crate::experiment::{Axis, Search};

pub(super) fn load_at(axis: Axis, load: f64) -> Load {
    match axis {
        Axis::Rate => Load::Rate(load),
        Axis::Streams => Load::Streams(load as u32),
    }
}

/// Adds the next probe to the run, or else the answer. `plan` is any probe's.
pub(super) fn advance(search: &Search, plan: &CellPlan, run: &mut Run) {
    let probes: Vec<_> = run
        .cells
        .iter()
        .map(|cell| Probe::of(cell, &search.slo, plan))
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
