//! What a coordinator and its agents tell each other, as types that can't hold nonsense.
//!
//! In protobuf a zero or an empty string stands for "none", and any field may be missing. Each
//! message is checked and converted once, at the link, by the conversions beside its type. Plain
//! records stay as protobuf has them, as does bulk data: the counters in [`crate::tally`], and a file's rows.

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
pub use assignment::Assignment;
pub use problem::{Problem, ProblemKind};
pub use recipe::{Lengths, Prompts, Recipe, Requests, Source, Traffic};
pub use server::{Calibration, CalibrationMethod, Density, Pilot, Replays, ServerInfo};
pub use target::{ClientIdentity, Extension, Header, Target, Tenant};
pub use tokenswarm_proto::v1::{Capacity, Hello as AgentInfo, Quirks, Slot, TextOffer};
pub use window::Window;
