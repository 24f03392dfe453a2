//! Comparisons, a history and a sweep's ranking, for programs and for people.

mod causes;
mod comparison;
mod curves;
mod history;
mod lineup;
mod page;
mod ranking;
mod setup;

pub use comparison::{Comparison, refusal};
pub use history::{History, LeftOut};
pub use lineup::Lineup;
pub use ranking::{Entrant, Ranking};
