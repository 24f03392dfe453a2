//! From a socket to server-sent events. It knows nothing of tokens, and only `connection` and
//! `socket` do any I/O.

pub(crate) mod connection;
pub(crate) mod failure;
pub(crate) mod framing;
pub(crate) mod notices;
mod proxy;
mod socket;
pub(crate) mod sse;
