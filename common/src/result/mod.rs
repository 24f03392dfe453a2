//! The schema of `result.json`. A missing value is null, never 0. Within a format, fields are only
//! added. Any other change raises its version, and has its step in `migrate.rs`.

mod cell;
mod cluster;
mod migrate;
mod notes;
mod parts;
mod regime;
mod replies;
mod run;
mod sampling;
mod search;
mod stability;
mod steady;
mod steady_state;
mod summary;
mod timeline;
mod verdict;
mod withheld;
mod workload;

pub use cell::*;
pub use cluster::*;
pub use notes::*;
pub use parts::*;
pub use regime::*;
pub use replies::*;
pub use run::*;
pub use sampling::*;
pub use search::*;
pub use stability::*;
pub use steady::*;
pub use steady_state::{STEADY_SHARES, SteadyState, SteadyTime, is_steady_share};
pub use summary::*;
pub use timeline::*;
pub use verdict::*;
pub use withheld::*;
pub use workload::*;

pub use tokenswarm_stats::Range;
