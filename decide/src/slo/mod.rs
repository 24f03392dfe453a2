//! The one judge of an SLO, for a run, a search, `report --slo` and `plan --slo`.

mod count;
mod judge;
mod rejudge;

pub use judge::{add_goodput, judge};
pub use rejudge::rejudge;
