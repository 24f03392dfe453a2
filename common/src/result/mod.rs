//! The schema of `result.json`. Fields are only ever added, and a missing value is null, never 0. A
//! new status, phase or outcome raises the version, since an older release could not read it.

mod cell;
mod parts;
mod run;
mod search;
mod summary;
mod timeline;
mod verdict;
mod withheld;
mod workload;

pub use cell::*;
pub use parts::*;
pub use run::*;
pub use search::*;
pub use summary::*;
pub use timeline::*;
pub use verdict::*;
pub use withheld::*;
pub use workload::*;

pub use tokenswarm_stats::Range;
