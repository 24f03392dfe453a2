//! The figures of a cell. SLOs, gates, the CSV, Prometheus and the reports' tables all walk the
//! list in `list.rs`.

mod list;
mod spec;

pub use list::Figure;
pub use spec::{Better, Column, Noise, Rule, Spec, Table, Unit, Value};
