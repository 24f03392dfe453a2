//! The deployment under test: finding out what it is, and reading it. All goes through agents,
//! since only they can reach it.

mod calibration;
mod counted_text;
mod crew;
mod deployment;
mod discovery;
mod facts;
pub(crate) mod gpus;
mod models;
mod preflight;
mod readings;
mod text;
mod workers;

pub(crate) use calibration::{PromptSizes, calibrate};
pub(crate) use crew::crew;
pub(crate) use deployment::{Deployment, Replica};
pub(crate) use discovery::{discover, is_other_capacity, try_request, verify};
#[cfg(test)]
pub(crate) use facts::ReplicaFacts;
pub(crate) use facts::{Limits, ServerFacts};
pub(crate) use models::Models;
pub(crate) use preflight::{Preflight, describe_agent, preflight};
pub(crate) use readings::{scrape, take_in};
pub(crate) use workers::follows;
