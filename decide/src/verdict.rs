//! What a whole result comes to. A command's exit code follows from it.

use tokenswarm_common::result::{Cell, Run};

use crate::capacity::held_by_probes;

/// Of several, the greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Sound,
    /// The SLO or the gate is missed, or undecided.
    Missed,
    /// A figure that the answer rests on can't be trusted.
    Untrusted,
}

/// A search is judged by the cell that confirms its answer.
pub fn of_run(run: &Run) -> Verdict {
    match (&run.search, run.confirming_cell()) {
        (None, _) => of_cells(&run.cells),
        (Some(_), Some(confirming)) => of_cells(std::slice::from_ref(confirming)),
        (Some(_), None) => Verdict::Missed,
    }
}

/// For one that is asked whether it meets its SLO. A finished search's probes need only one load that does.
pub fn of_slo(run: &Run) -> Verdict {
    if run.was_search() && run.search.is_none() {
        heaviest_within_slo(run)
            .filter(|_| run.complete)
            .map_or(Verdict::Missed, |_| Verdict::Sound)
    } else if run.cells.iter().all(|cell| !cell.status.has_run()) {
        Verdict::Missed
    } else if run.complete {
        of_run(run)
    } else {
        of_run(run).max(Verdict::Missed)
    }
}

fn of_cells(cells: &[Cell]) -> Verdict {
    if cells
        .iter()
        .any(|cell| cell.status.is_untrusted() || cell.partial)
    {
        Verdict::Untrusted
    } else if cells.iter().any(|cell| cell.slo_met == Some(false)) {
        Verdict::Missed
    } else {
        Verdict::Sound
    }
}

/// The cell with the highest load that met the SLO and could go on, with that load. A search's probes
/// are short, so only the part of one's load counts that is sure to last.
pub fn heaviest_within_slo(run: &Run) -> Option<(&Cell, f64)> {
    if run.rejudged.as_ref().is_some_and(|was| was.was_search) {
        return held_by_probes(run);
    }
    let met = run
        .current_cells()
        .filter(|cell| cell.status.is_trusted() && cell.slo_met == Some(true) && cell.kept_up());
    met.max_by(|a, b| a.load().total_cmp(&b.load()))
        .map(|cell| (cell, cell.load()))
}

/// A search's answer, if it can be trusted.
pub fn trusted_limit(run: &Run) -> Option<&Cell> {
    run.confirming_cell()
        .filter(|cell| cell.status.is_trusted())
}
