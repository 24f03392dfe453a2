//! What the user asked of a run. Whatever is absent is chosen to suit the server.

use std::fmt;
use std::time::Duration;

use tokenswarm_common::result::{Setup, Workload};
use tokenswarm_common::{mix::Mix, slo::Slo, units};
use tokenswarm_files::{Spool, Summary};
use tokenswarm_proto::v1::Target;

/// A run's settings.
#[derive(Clone, Debug)]
pub struct Settings {
    /// For the agents that aren't pinned to a server of their own.
    pub urls: Vec<String>,
    /// How to speak to each replica; all but its URL.
    pub target: Target,
    pub matrix: Matrix,
    /// These three replace what the server says.
    pub version: Option<String>,
    pub max_context: Option<u32>,
    pub kv_capacity: KvCapacity,
    pub reads_metrics: bool,
    /// DCGM exporters.
    pub gpu_urls: Vec<String>,
    /// The indexes or UUIDs of the GPUs that serve the model; empty for all.
    pub gpus: Vec<String>,
    /// The result's record of the flags. The run fills in the rest.
    pub workload: Workload,
    pub setup: Setup,
    /// The number of agents to wait for, and how long at first and after a loss.
    pub agents: usize,
    pub agent_wait: Duration,
    pub wait_ready: Option<Duration>,
    pub idle_wait: Duration,
    /// Some requests of this many streams get a span.
    pub traced_streams: u32,
    pub saves_requests: bool,
    pub dry_run: bool,
}

/// Which cells to run, and how.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub contexts: Vec<Context>,
    pub prefill_contexts: Vec<Context>,
    pub no_prefill: bool,
    pub concurrency: Vec<u32>,
    pub max_tokens: Option<u32>,
    pub respect_eos: bool,
    pub length: Length,
    pub prefix: Prefix,
    pub is_cold: bool,
    pub repeats: u32,
    pub timeout: Option<Duration>,
    pub source: Option<Source>,
    /// With any, the cells are open loops.
    pub rates: Vec<f64>,
    /// Of the gaps between arrivals: 1 for Poisson, and 0 for equal gaps.
    pub arrival_shape: f64,
    pub max_in_flight: Option<u32>,
    /// An open loop's window is stretched to three sessions' lifetimes.
    pub stretches: bool,
    pub slo: Option<Slo>,
    pub search: Option<SearchRange>,
}

/// Where requests come from, outside the speed matrix.
#[derive(Clone, Debug)]
pub enum Source {
    Mix(Mix),
    File(Box<File>),
}

/// A data set or a trace.
#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub rows: Spool,
    pub summary: Summary,
    /// The rows go out at their own times.
    pub replay: Option<Replay>,
}

/// Which part of a trace to send, and how fast.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    pub speed: f64,
    /// On the trace's clock, from its first row.
    pub from: Duration,
    pub to: Duration,
    /// Rows that share a time are spread evenly up to the next.
    pub spreads: bool,
}

/// The loads that a search may try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SearchRange {
    /// Otherwise they are numbers of streams.
    pub is_rate: bool,
    pub first: f64,
    pub least: f64,
    pub most: f64,
}

/// A prompt's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    Tokens(u32),
    /// The longest that leaves room for the output.
    Max,
}

/// When a decode cell ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    /// Without a warm-up's length, the window opens when the load is steady.
    Timed {
        duration: Duration,
        warmup: Option<Duration>,
    },
    Requests(u64),
}

impl Default for Length {
    fn default() -> Self {
        Self::Timed {
            duration: Duration::from_secs(30),
            warmup: None,
        }
    }
}

/// The beginning that all of a cell's prompts have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Prefix {
    #[default]
    Unique,
    Shared,
    Tokens(u32),
    Percent(f64),
}

impl Prefix {
    pub(crate) fn tokens_of(self, context: u32) -> u32 {
        match self {
            Self::Unique => 0,
            Self::Shared => context,
            Self::Tokens(tokens) => tokens.min(context),
            Self::Percent(percent) => (f64::from(context) * percent / 100.0).round() as u32,
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unique => f.write_str("unique"),
            Self::Shared => f.write_str("shared"),
            Self::Tokens(tokens) => f.write_str(&units::tokens(*tokens)),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// Each replica's KV cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum KvCapacity {
    #[default]
    AskServer,
    /// Skip no cell.
    Unlimited,
    Tokens(u64),
}
