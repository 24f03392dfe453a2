//! A small model of a batching server: fitted to measured cells, and simulated on other loads.
//! Start reading at `predictor.rs`.
//!
//! It shares no code with the simulator, against which it is tested.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod batching;
mod cells;
pub mod decode;
mod evidence;
mod fit;
mod outcome;
mod predictor;
mod reach;
mod server;
mod table;
#[cfg(test)]
mod tests;
mod traffic;

pub use evidence::Evidence;
pub use predictor::{BestRate, Estimate, Prediction, Predictor};
pub use traffic::{Intensity, Workload};
