//! Statistics on plain numbers. Nothing here knows a cell, a load or a server.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod average;
mod batches;
mod difference;
mod interval;
mod least_squares;
mod trend;

pub use average::{mean, median, ratio};
pub use batches::{BATCHES, batch_means};
pub use difference::{Estimate, Ratio};
pub use interval::{Range, Z_95, half_width, interval, students_t_95, wilson};
pub use least_squares::least_squares;
pub use trend::{Trend, trend};
