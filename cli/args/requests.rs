//! The flags that name the requests of a prediction.

use std::path::PathBuf;

use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokenswarm_common::mix::Mix;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_model::Routing;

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
    /// A recording of coding agents' sessions
    #[arg(long, value_name = "PATH", conflicts_with_all = ["dataset", "trace", "workload", "contexts", "arrival"])]
    pub(crate) sessions: Option<PathBuf>,
    /// The longest pause in those [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::longest_pause)]
    pub(crate) max_think: Option<Duration>,
    /// How the balancer chooses a replica [default: round-robin]
    #[arg(long, value_name = "POLICY", value_parser = PossibleValuesParser::new(POLICIES.map(Routing::name)).map(policy))]
    pub(crate) routing: Option<Routing>,
    /// The gaps between arrivals: poisson, constant or gamma:SHAPE [default: poisson]
    #[arg(long, value_parser = values::arrival)]
    pub(crate) arrival: Option<Gaps>,
    /// One replica's KV cache, as it is or as it might be. Loads that hold more than any cell did are then predicted too
    #[arg(long, value_name = "TOKENS", value_parser = values::capacity_tokens)]
    pub(crate) kv_capacity: Option<u64>,
}

const POLICIES: [Routing; 3] = [Routing::LeastLoaded, Routing::RoundRobin, Routing::Prefix];

fn policy(name: String) -> Routing {
    let mut policies = POLICIES.into_iter();
    policies
        .find(|policy| policy.name() == name)
        .unwrap_or(Routing::RoundRobin)
}

impl Requests {
    pub(crate) fn has_sessions(&self) -> bool {
        self.sessions.is_some() || self.workload.as_ref().is_some_and(Mix::is_agent_sessions)
    }

    pub(crate) fn file(&self) -> Option<&PathBuf> {
        self.dataset.as_ref().or(self.trace.as_ref())
    }

    pub(crate) fn has_lengths(&self) -> bool {
        self.contexts.or(self.max_tokens).is_some()
            || self.workload.is_some()
            || self.file().is_some()
            || self.sessions.is_some()
    }

    pub(crate) fn is_given(&self) -> bool {
        self.has_lengths() || self.arrival.is_some() || self.kv_capacity.is_some()
    }
}
