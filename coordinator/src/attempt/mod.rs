//! One attempt at some load: its decisions, the shell that carries them out, and the watch on the server.

mod drive;
mod state;
#[cfg(test)]
mod tests;
mod timing;
mod watch;

pub(crate) use drive::{Load, Measured, Part, drive};
pub(crate) use timing::Timing;
pub(crate) use watch::{Readings, settle};
