//! The one judge of an SLO, for a run, a search, `report --slo` and `plan --slo`.

mod count;
mod judge;
mod long_run;
mod rejudge;
mod tenants;

pub use judge::{add_goodput, judge};
pub use long_run::is_settled;
pub(crate) use long_run::limited_samples;
pub use rejudge::rejudge;

pub use tenants::conclude_tenants;
