//! Everything that touches an inference server: probes, prompts, the streams, and the agent's watch on itself.

mod engine;
mod join;
mod load;
mod options;
mod os;
mod probe;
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
