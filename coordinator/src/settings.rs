//! What the user asked of a run, whatever its kind. Whatever is absent is chosen to suit the
//! server.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokenswarm_common::address::ServerUrl;
use tokenswarm_common::images::ImageFlags;
use tokenswarm_common::protocol::Target;
use tokenswarm_common::result::{self, CacheMode};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_common::units;
use tokenswarm_files::Corpus;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For the agents that aren't pinned to a server of their own.
    pub urls: Vec<ServerUrl>,
    /// How to speak to each replica; all but its URL.
    pub target: Target,
    /// Where the target's key came from.
    pub key_file: Option<PathBuf>,
    pub cells: CellSettings,
    /// What prompts are cut from, in place of made-up text.
    pub text: Option<Arc<Corpus>>,
    /// Replaces what the server says.
    pub version: Option<String>,
    /// Replaces what the server says.
    pub max_context: Option<u32>,
    /// Replaces what the server says.
    pub kv_capacity: KvCapacity,
    pub reads_metrics: bool,
    /// DCGM exporters.
    pub gpu_urls: Vec<String>,
    /// The indexes or UUIDs of the GPUs that serve the model; empty for all.
    pub gpu_ids: Vec<String>,
    /// The result's record of the flags. The run fills in the rest.
    pub workload: result::Workload,
    pub setup: result::Setup,
    /// The number of agents to wait for.
    pub agents: usize,
    /// How long to wait for them, at first and after a loss.
    pub agent_wait: Duration,
    /// How long to wait for a server that is down or loading.
    pub wait_ready: Option<Duration>,
    /// How long to wait between cells for the server to be idle.
    pub idle_wait: Duration,
    /// Some requests of this many streams get a span.
    pub traced_streams: u32,
    pub saves_requests: bool,
    pub dry_run: bool,
}

/// What all of a run's cells have in common.
#[derive(Clone, Debug)]
pub struct CellSettings {
    pub contexts: Vec<Context>,
    /// Empty unless the API takes a batch of inputs.
    pub batch_sizes: Vec<u32>,
    pub images: ImageFlags,
    pub max_tokens: Option<u32>,
    pub respect_eos: bool,
    /// Each prompt holds a code, and asks for it.
    pub verifies: bool,
    /// No reply fails a check by its text.
    pub takes_any_replies: bool,
    /// This share of the requests hang up in the middle of their reply.
    pub abandon_share: f64,
    pub length: Length,
    /// A timed cell may end once its throughput is known within this share.
    pub precision: Option<f64>,
    /// No server has seen its warm prompts: the run has a new salt, and isn't resumed.
    pub has_new_prompts: bool,
    pub prefix: Prefix,
    pub cache: CacheMode,
    pub repeats: u32,
    /// The longest wait for a request's next token.
    pub timeout: Option<Duration>,
    pub slo: Option<Slo>,
    /// For open loops.
    pub gaps: Gaps,
    /// For open loops.
    pub max_in_flight: Option<u32>,
}

impl Default for CellSettings {
    fn default() -> Self {
        Self {
            contexts: Vec::new(),
            batch_sizes: Vec::new(),
            images: ImageFlags::default(),
            max_tokens: None,
            respect_eos: false,
            verifies: false,
            takes_any_replies: false,
            abandon_share: 0.0,
            precision: None,
            has_new_prompts: true,
            length: Length::Timed {
                duration: None,
                warmup: None,
            },
            prefix: Prefix::Unique,
            cache: CacheMode::Warm,
            repeats: 1,
            timeout: None,
            slo: None,
            gaps: Gaps::POISSON,
            max_in_flight: None,
        }
    }
}

/// A prompt's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    Tokens(u32),
    /// The longest that leaves room for the output.
    Max,
    /// The usual lengths of inputs to embed or rank, as far as the model takes them.
    UsualInputs,
}

/// How long a cell is, as the user gave it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Timed {
        duration: Option<Duration>,
        warmup: Option<Duration>,
    },
    Requests(u64),
}

impl Length {
    /// Without `--duration`.
    pub(crate) const USUAL_DURATION: Duration = Duration::from_secs(30);

    /// None for a number of requests.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Timed { duration, .. } => Some(duration.unwrap_or(Self::USUAL_DURATION)),
            Self::Requests(_) => None,
        }
    }

    /// None for a timed cell.
    pub(crate) fn requests(self) -> Option<u64> {
        match self {
            Self::Timed { .. } => None,
            Self::Requests(count) => Some(count),
        }
    }
}

/// The beginning that all of a cell's prompts have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefix {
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
            Self::Unique => f.write_str(result::UNIQUE_PREFIX),
            Self::Shared => f.write_str(result::SHARED_PREFIX),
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
