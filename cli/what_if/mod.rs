//! From the flags of `predict` and `plan --predict` to a fitted model and the requests to ask it
//! about.

mod fit;
mod plans;
mod requests;
mod trace;

pub(crate) use fit::{fit, read_measured};
pub(crate) use plans::Subject;
pub(crate) use requests::Asked;
pub(crate) use trace::read_trace;
