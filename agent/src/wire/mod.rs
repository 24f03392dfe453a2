//! From a socket's bytes to tokens. All but `connection` and `socket` are state machines without I/O.

mod chunk;
pub(crate) mod connection;
pub(crate) mod density;
#[cfg(any(test, fuzzing))]
pub(crate) mod digest;
pub(crate) mod failure;
mod repetition;
pub(crate) mod reply;
mod response;
mod socket;
mod sse;
#[cfg(test)]
mod tests;
mod thinking;
mod usual;
