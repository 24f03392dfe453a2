//! What the user asks for: from the flags of `run`, `search` and `replay` to the coordinator's
//! `Settings` and `Experiment`. No flag is looked at after this.

mod experiment;
mod kind;
mod record;
mod refusals;
pub(crate) mod saved;
mod settings;
pub(crate) mod target;

pub(crate) use experiment::experiment;
pub(crate) use record::record_file;
pub(crate) use settings::settings;
