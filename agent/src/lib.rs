//! Everything that touches an inference server: probes, prompts, the streams, and the agent's watch
//! on itself.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

// From the bottom up: each imports only those above it here.
mod os;

mod http;

mod api;

mod reply;

mod prompt;

mod target;

mod client;

mod engine;

mod probe;

mod load;

mod link;

pub use link::{Agent, Join, LinkError, Options};
pub use load::rehearsal;

/// The engines that an agent can tell apart.
pub fn engine_names() -> impl Iterator<Item = &'static str> {
    engine::ALL.into_iter().map(|engine| engine.name())
}

/// Entry points for the fuzzer.
#[cfg(fuzzing)]
pub mod fuzz;
