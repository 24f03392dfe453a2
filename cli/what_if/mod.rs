//! From the flags of `predict` and `plan --predict` to a fitted model and the requests to ask it
//! about.

mod fit;
mod requests;
mod rows;

pub(crate) use fit::{fit, read_measured};
pub(crate) use requests::Asked;
