//! What a coordinator and its agents tell each other, as types that can't hold nonsense.
//!
//! In protobuf a zero or an empty string stands for "none", and any field may be missing. Each
//! message is checked and converted once, at the link, by the conversions beside its type. Bulk
//! data stays as protobuf has it: the counters in [`crate::tally`], and a file's rows.

mod agent;
mod assignment;
mod problem;
mod recipe;
mod server;
mod target;
#[cfg(test)]
mod tests;
mod window;
mod zero;

pub use crate::secret::Secret;
pub use agent::AgentInfo;
pub use assignment::{Assignment, Slot};
pub use problem::{Problem, ProblemKind};
pub use recipe::{Lengths, Prompts, Recipe, Requests, Source, Traffic};
pub use server::{Calibration, CalibrationMethod, Capacity, Density, Pilot, Replays, ServerInfo};
pub use target::{ClientIdentity, Extension, Header, Quirks, Target};
pub use window::Window;
