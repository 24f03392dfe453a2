//! The agents, however they came: their links, their leases, and which of them carries what. The
//! protocol's messages become our own types here.

mod link;
mod listen;
mod member;
pub(crate) mod placement;
mod roster;
mod rows;
mod service;
mod ssh;

pub(crate) use member::{Event, Member};
pub use roster::Fleet;
pub(crate) use rows::Supply;
pub(crate) use rows::Ticket;
pub use ssh::start_over_ssh;
