//! From a response's bytes to its tokens, without any I/O or clock.
//!
//! `response` takes off the HTTP framing. `body` cuts the rest into events, and has the API's codec
//! read each. `output` counts the tokens in them.

mod body;
#[cfg(any(test, fuzzing))]
pub(crate) mod digest;
mod output;
mod repetition;
mod response;
#[cfg(test)]
mod tests;
mod thinking;

pub(crate) use body::Body;
pub(crate) use output::{Batch, Output};
pub(crate) use response::Response;
