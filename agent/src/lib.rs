//! Everything that touches an inference server: probes, prompts, the streams, and the agent's watch on itself.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's needs.

mod client;
mod engine;
mod join;
mod load;
mod options;
mod os;
mod probe;
mod prometheus;
mod prompt;
mod session;
mod target;
mod wire;

pub use join::Join;
pub use options::Options;
pub use session::{Agent, LinkError};

/// The engines that an agent can tell apart.
pub fn engine_names() -> impl Iterator<Item = &'static str> {
    engine::ALL.into_iter().map(|engine| engine.name())
}

/// Entry points for the fuzzer.
#[cfg(fuzzing)]
pub mod fuzz;
