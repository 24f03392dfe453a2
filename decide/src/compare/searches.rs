//! Whether the answers of two searches are their servers' limits.

use tokenswarm_common::result::{Run, SearchOutcome};

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Base,
    New,
}

/// A search that stopped at this load before its server gave way.
#[derive(Clone, Copy, Debug)]
pub struct LowerBound {
    pub side: Side,
    pub outcome: SearchOutcome,
    pub load: f64,
}

/// Each side's run, and the other's.
pub(super) fn sides<'a>(base: &'a Run, new: &'a Run) -> [(Side, &'a Run, &'a Run); 2] {
    [(Side::Base, base, new), (Side::New, new, base)]
}

/// The bound that makes the change's direction certain, and its size not.
pub fn understatement(base: &Run, new: &Run) -> Option<LowerBound> {
    let mut beyond = sides(base, new)
        .into_iter()
        .filter(|(_, run, other)| is_beyond(run, other));
    beyond.find_map(|(side, run, _)| lower_bound(side, run))
}

pub(super) fn lower_bound(side: Side, run: &Run) -> Option<LowerBound> {
    let outcome = run.search.as_ref()?.outcome;
    let load = run.confirming_cell()?.load();
    (outcome != SearchOutcome::Found).then_some(LowerBound {
        side,
        outcome,
        load,
    })
}

/// It passed a load that the other's server failed.
pub(super) fn is_beyond(run: &Run, other: &Run) -> bool {
    let found = other
        .search
        .as_ref()
        .filter(|search| search.outcome == SearchOutcome::Found);
    let failed = found.and_then(|search| other.cells.get(search.failing_cell?));
    run.confirming_cell()
        .zip(failed)
        .is_some_and(|(passed, failed)| passed.load() >= failed.load())
}
