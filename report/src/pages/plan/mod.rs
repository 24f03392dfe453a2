//! A capacity plan, for programs and for people.

mod answer;
mod basis;
mod demand;
mod offer;
mod page;
mod refusal;
mod remedy;

pub use answer::Plan;
