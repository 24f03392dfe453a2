//! What a run leaves and shows: its result and directory, its going on after a stop, and its live
//! metrics.

mod bundle;
mod hdr_log;
mod header;
mod layout;
mod live;
mod read;
mod records;
mod resume;
mod store;

pub(crate) use header::{add_calibration, add_preflight, begin, refresh};
pub use layout::SETTINGS_FILE;
pub use live::Live;
pub use read::{read_histograms, read_result, read_result_text, read_series};
pub(crate) use records::Records;
pub use resume::{require_same_load, require_same_setup};
pub use store::Store;
