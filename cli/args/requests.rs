//! The flags that name the requests of a prediction.

use std::path::PathBuf;

use clap::Args;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::traffic::Gaps;

use super::values;

#[derive(Args, Clone)]
#[command(next_help_heading = "Requests to predict")]
pub(crate) struct Requests {
    /// One length for every prompt
    #[arg(
        long,
        value_name = "TOKENS",
        value_parser = values::tokens,
        conflicts_with_all = ["dataset", "trace"]
    )]
    pub(crate) contexts: Option<u32>,
    /// One length for every reply
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub(crate) max_tokens: Option<u32>,
    /// A preset such as rag, or a mix as JSON [default: the result's own, or chat]
    #[arg(long, value_parser = Mix::parse, conflicts_with_all = ["dataset", "trace"])]
    pub(crate) workload: Option<Mix>,
    /// A file of prompts, for their lengths
    #[arg(long, value_name = "FILE", conflicts_with = "trace")]
    pub(crate) dataset: Option<PathBuf>,
    /// A trace, for its lengths. Without another load, also for its times
    #[arg(long, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,
    /// The gaps between arrivals: poisson, constant or gamma:SHAPE [default: poisson]
    #[arg(long, value_parser = values::arrival)]
    pub(crate) arrival: Option<Gaps>,
    /// One replica's KV cache. Loads that hold more than any cell did are then predicted too
    #[arg(long, value_name = "TOKENS", value_parser = values::capacity_tokens)]
    pub(crate) kv_capacity: Option<u64>,
}

impl Requests {
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        self.dataset.as_ref().or(self.trace.as_ref())
    }

    pub(crate) fn has_lengths(&self) -> bool {
        self.contexts.or(self.max_tokens).is_some()
            || self.workload.is_some()
            || self.file().is_some()
    }

    pub(crate) fn is_given(&self) -> bool {
        self.has_lengths() || self.arrival.is_some() || self.kv_capacity.is_some()
    }
}
