//! Plans a run's cells, splits each across a fleet of agents, merges and judges what they measure, and saves it.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's needs.

mod attempt;
mod bundle;
mod cell;
mod diagnosis;
mod error;
mod estimate;
mod evidence;
mod figures;
mod fleet;
mod gpu;
mod live;
mod muster;
mod outliers;
mod placement;
mod plan;
mod progress;
mod recipe;
mod records;
mod resume;
mod run;
mod script;
mod search;
mod settings;
mod site;
mod store;
mod trace;
mod verdict;

pub use error::Error;
pub use fleet::Fleet;
pub use live::Live;
pub use progress::Progress;
pub use resume::{require_same_load, require_same_setup};
pub use run::Runner;
pub use settings::{
    Context, File, KvCapacity, Length, Matrix, Prefix, Replay, SearchRange, Settings, Source,
};
pub use store::{SETTINGS_FILE, Store, read_histograms, read_result, read_result_text};
