//! Whether the answers of two searches are their servers' limits. Each function takes the base and the new result.

use tokenswarm_common::result::{Run, SearchOutcome};

use super::SIDES;

/// Why the answers can't be compared.
pub(super) fn doubt(runs: [&Run; 2]) -> Option<String> {
    (0..2).find_map(|side| {
        let may_be_a_burst = !runs[side].confirming_cell()?.shows_its_rate();
        let burst = may_be_a_burst
            .then(|| format!("the {} search was too short to show its rate", SIDES[side]));
        burst.or(lower_bound(runs, side).filter(|_| !is_beyond_the_other(runs, side)))
    })
}

/// A note where the change's direction is certain, and its size isn't.
pub(super) fn understatement(runs: [&Run; 2]) -> Option<String> {
    let bound = (0..2)
        .filter(|side| is_beyond_the_other(runs, *side))
        .find_map(|side| lower_bound(runs, side))?;
    Some(format!("The true change is larger: {bound}."))
}

fn lower_bound(runs: [&Run; 2], side: usize) -> Option<String> {
    let limit = match runs[side].search.as_ref()?.outcome {
        SearchOutcome::FleetLimited => "its fleet's limit",
        SearchOutcome::QuotaLimited => "a quota",
        SearchOutcome::EverythingPasses => "its upper end",
        _ => return None,
    };
    let load = runs[side].confirming_cell()?.load();
    Some(format!(
        "the {} search met {limit} at {load}, and not the server's limit",
        SIDES[side]
    ))
}

/// This side held a load at which the other's server gave way.
fn is_beyond_the_other(runs: [&Run; 2], side: usize) -> bool {
    let other = runs[1 - side];
    let found = other
        .search
        .as_ref()
        .filter(|search| search.outcome == SearchOutcome::Found);
    let failing = found.and_then(|search| other.cells.get(search.failing_cell?));
    failing
        .zip(runs[side].confirming_cell())
        .is_some_and(|(failing, held)| held.load() >= failing.load())
}
