//! What each command shows, as documents.

pub(crate) mod compare;
pub(crate) mod live;
pub(crate) mod plan;
pub(crate) mod prediction;
pub(crate) mod run;
