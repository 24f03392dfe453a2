//! One trace across a fleet's processes. Without the standard `OTEL_*` variables, all of this does
//! nothing.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod context;
mod environment;
mod export;
mod request;

pub use context::{adopt, traceparent};
pub use export::Exporter;
pub use request::{RequestSpan, RequestTimes};
