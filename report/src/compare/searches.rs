//! Whether the answers of two searches are their servers' limits.

use tokenswarm_common::result::{Run, SearchOutcome};

struct Side<'a> {
    name: &'static str,
    run: &'a Run,
    other: &'a Run,
}

fn sides<'a>(base: &'a Run, new: &'a Run) -> [Side<'a>; 2] {
    [
        Side {
            name: "base",
            run: base,
            other: new,
        },
        Side {
            name: "new",
            run: new,
            other: base,
        },
    ]
}

/// Why the answers can't be compared.
pub(super) fn doubt(base: &Run, new: &Run) -> Option<String> {
    sides(base, new).iter().find_map(Side::doubt)
}

/// A note where the change's direction is certain, and its size isn't.
pub(super) fn understatement(base: &Run, new: &Run) -> Option<String> {
    let bound = sides(base, new)
        .iter()
        .filter(|side| side.is_beyond_the_other())
        .find_map(Side::lower_bound)?;
    Some(format!("The true change is larger: {bound}."))
}

impl Side<'_> {
    fn doubt(&self) -> Option<String> {
        if !self.run.confirming_cell()?.shows_its_rate() {
            return Some(format!(
                "the {} search was too short to show its rate",
                self.name
            ));
        }
        if self.is_beyond_the_other() {
            return None;
        }
        self.lower_bound()
    }

    fn lower_bound(&self) -> Option<String> {
        let limit = match self.run.search.as_ref()?.outcome {
            SearchOutcome::FleetLimited => "its fleet's limit",
            SearchOutcome::QuotaLimited => "a quota",
            SearchOutcome::EverythingPasses => "its upper end",
            SearchOutcome::Found | SearchOutcome::NothingPasses | SearchOutcome::Unconfirmed => {
                return None;
            }
        };
        let load = self.run.confirming_cell()?.load();
        Some(format!(
            "the {} search met {limit} at {load}, and not the server's limit",
            self.name
        ))
    }

    /// This side passed a load that the other's server failed.
    fn is_beyond_the_other(&self) -> bool {
        let Some(search) = &self.other.search else {
            return false;
        };
        let failed = search
            .failing_cell
            .and_then(|place| self.other.cells.get(place));
        match (self.run.confirming_cell(), failed) {
            (Some(passed), Some(failed)) => {
                search.outcome == SearchOutcome::Found && passed.load() >= failed.load()
            }
            _ => false,
        }
    }
}
