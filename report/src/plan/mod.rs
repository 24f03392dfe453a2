//! How many replicas a demand takes, and what they cost.

mod answer;
mod capacity;
mod demand;
mod loaded;
mod periods;
mod predicted;
mod question;
mod remedy;
mod render;
mod sizing;
mod warm;

pub use answer::{Plan, Unanswered, plan};
pub use demand::Demand;
pub use periods::{PeriodCounter, Periods};
pub use question::{Candidate, Predicted, Question};
pub use sizing::Sizing;
