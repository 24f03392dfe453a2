//! The agent's end of the link to its coordinator. The protocol's messages become our own types
//! here.

mod agent;
mod join;
mod membership;
mod options;
mod outbox;
mod questions;

pub use agent::{Agent, LinkError};
pub use join::Join;
pub use options::Options;
