//! Two results, cell by cell: what changed, and whether that is more than noise.

mod change;
mod comparison;
mod gate;
mod measure;
mod pair;
mod render;
mod searches;
mod setup;
#[cfg(test)]
mod tests;

pub use comparison::{Comparison, compare};
pub use gate::{Gate, Rules};
