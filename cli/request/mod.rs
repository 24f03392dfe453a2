//! What the user asks for: from the flags of `run`, `search` and `replay` to the coordinator's
//! `Settings` and `Experiment`. No flag is looked at after this.

mod apis;
mod experiment;
mod file_identity;
mod kind;
mod meta;
mod record;
mod refusals;
pub(crate) mod saved;
pub(crate) mod sessions;
mod settings;
pub(crate) mod target;
mod tenants;
mod text;

pub(crate) use experiment::experiment;
pub(crate) use file_identity::{adopt_unverifiable_file, record_file};
pub(crate) use settings::settings;
pub(crate) use text::read_text;

pub(crate) use meta::meta;
