//! Two results, cell by cell: what changed, and whether that is more than noise.

mod change;
mod comparison;
mod curves;
mod gate;
mod lineup;
mod measure;
mod pair;
mod ranking;
mod render;
mod searches;
mod setup;
#[cfg(test)]
mod tests;

pub use comparison::{Comparison, compare};
pub use gate::{Gate, Rules};
pub use lineup::Lineup;
pub use ranking::{Entrant, Ranking};
