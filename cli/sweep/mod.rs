//! The parts of a sweep: its commands, the server that each starts, and its record.

mod combinations;
pub(crate) mod keeper;
mod record;
mod server;

pub(crate) use combinations::{Launch, Varied, combinations};
pub(crate) use record::{Setup, SweepRecord};
pub(crate) use server::{Server, await_free_port, is_port_taken};
