//! From an experiment to its cells: which there are, which comes next, and all that executing it
//! needs. Nothing here sends anything.

mod cell_key;
mod cell_plan;
mod classes;
mod estimate;
mod grid;
mod matrix;
mod means;
mod planner;
mod profile;
mod reuse;
mod row_classes;
mod rows;
mod search;
mod sessions;
mod sizing;
mod trace;
mod varied;

pub(crate) use cell_key::Load;
#[cfg(test)]
pub(crate) use cell_plan::Rules;
pub(crate) use cell_plan::{CellPlan, End, Neighbour, Shown, Timed, Workload};
pub(crate) use classes::{ClassPlan, lacks_heavy};
pub(crate) use estimate::guessed_pace;
pub(crate) use estimate::scaled_prefill_s;
#[cfg(test)]
pub(crate) use means::Means;
pub(crate) use means::Pace;
pub(crate) use planner::{Due, Planner, Reference, most_streams};
pub(crate) use sessions::Playlist;
pub use sessions::drawn_sessions;
pub(crate) use sizing::{LONGEST_WINDOW_S, Sizing, lifetimes_for};
pub(crate) use tokenswarm_common::result::Regime;
