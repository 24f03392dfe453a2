//! The simulated server's shape and speed.

use std::path::PathBuf;

use clap::builder::{RangedU64ValueParser, TypedValueParser};

use crate::fault::Fault;
use crate::router::Routing;

pub(crate) const MOST_WORKERS: usize = 1024;

/// The flags of `tokenswarm sim`. The defaults are about those of an 8B model on one large GPU.
#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// The served model's name
    #[arg(long, default_value = "sim-8b", help_heading = "Shape")]
    pub(crate) model: String,
    /// Further names that it answers to, like LoRA adapters
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Shape"
    )]
    pub(crate) adapters: Vec<String>,
    /// The most tokens of prompt and output in one request
    #[arg(
        long,
        default_value_t = 262_144,
        value_name = "TOKENS",
        value_parser = tokens(16, 1 << 24),
        help_heading = "Shape"
    )]
    pub(crate) max_context: usize,
    /// The size of the KV cache
    #[arg(
        long,
        default_value_t = 505_872,
        value_name = "TOKENS",
        value_parser = tokens(16, 1 << 31),
        help_heading = "Shape"
    )]
    pub(crate) kv_capacity: usize,
    /// The KV cache is handed out and shared in blocks of this size
    #[arg(
        long,
        default_value_t = 16,
        value_name = "TOKENS",
        value_parser = tokens(1, 1 << 16),
        help_heading = "Shape"
    )]
    pub(crate) block_size: usize,
    /// What an image adds to a prompt, whatever its size
    #[arg(
        long,
        default_value_t = 256,
        value_name = "TOKENS",
        value_parser = tokens(1, 1 << 16),
        help_heading = "Shape"
    )]
    pub(crate) image_tokens: usize,
    /// Requests that run at once; others wait
    #[arg(
        long,
        default_value_t = 256,
        value_name = "N",
        value_parser = from(1, 1 << 24),
        help_heading = "Shape"
    )]
    pub(crate) running_limit: usize,
    /// Run this many at once after requests have been waiting for --scale-after-s, as when an
    /// autoscaler adds replicas
    #[arg(long, value_name = "N", value_parser = from(1, 1 << 24), help_heading = "Shape")]
    pub(crate) scale_to: Option<usize>,
    /// How long requests must wait without a break before --scale-to or --max-workers acts
    #[arg(
        long,
        default_value_t = 30,
        value_name = "SECONDS",
        help_heading = "Shape"
    )]
    pub(crate) scale_after_s: u32,
    /// Requests that may wait; others get a 503 [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Shape")]
    pub(crate) queue_limit: Option<usize>,
    /// Which waiting request goes next
    #[arg(long, value_enum, default_value_t, help_heading = "Shape")]
    pub(crate) scheduling: Scheduling,
    /// Ask for this key on /v1
    #[arg(long, value_name = "KEY", help_heading = "Shape")]
    pub(crate) api_key: Option<String>,
    /// Ask for the key that this file holds at the time, as where keys expire
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "api_key",
        help_heading = "Shape"
    )]
    pub(crate) api_key_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate
    #[arg(long, value_name = "PEM", requires = "tls_key", help_heading = "Shape")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(
        long,
        value_name = "PEM",
        requires = "tls_cert",
        help_heading = "Shape"
    )]
    pub(crate) tls_key: Option<PathBuf>,

    /// Ask each client for a certificate from this authority
    #[arg(
        long,
        value_name = "PEM",
        requires = "tls_cert",
        help_heading = "Shape"
    )]
    pub(crate) tls_client_ca: Option<PathBuf>,

    /// Engines behind the URL, each of this shape and speed. `/sim/scale?workers=N` changes their number
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = from(1, MOST_WORKERS as u64), help_heading = "Cluster")]
    pub(crate) workers: usize,
    /// Further engines that do all prefill
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = from(0, MOST_WORKERS as u64), help_heading = "Cluster")]
    pub(crate) prefill_workers: usize,
    /// How each request gets its worker
    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "POLICY",
        help_heading = "Cluster"
    )]
    pub(crate) routing: Routing,
    /// The first worker takes this many times as long as the others
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = factor, help_heading = "Cluster")]
    pub(crate) slow_worker: f64,
    /// Add a worker, up to this many, whenever requests have been waiting for --scale-after-s
    #[arg(long, value_name = "N", value_parser = from(1, MOST_WORKERS as u64), help_heading = "Cluster")]
    pub(crate) max_workers: Option<usize>,

    /// The fixed part of a decode step
    #[arg(
        long,
        default_value_t = 7.0,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) step_ms: f64,
    /// Added to a step for each stream in it
    #[arg(
        long,
        default_value_t = 0.0,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) step_ms_per_stream: f64,
    /// How a step differs from the plain sum of its parts
    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "KIND",
        help_heading = "Speed"
    )]
    pub(crate) steps: Steps,
    /// Added to a step for each 1,024 tokens of context, summed over its streams
    #[arg(
        long,
        default_value_t = 0.1,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) step_ms_per_k: f64,
    /// Prefill of n tokens takes this times n ...
    #[arg(
        long,
        default_value_t = 0.026,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) prefill_ms_per_token: f64,
    /// ... plus this times n squared
    #[arg(
        long,
        default_value_t = 7.56e-7,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) prefill_ms_per_token_squared: f64,
    /// The most prompt tokens in one step
    #[arg(
        long,
        default_value_t = 8192,
        value_name = "TOKENS",
        value_parser = tokens(1, 1 << 31),
        help_heading = "Speed"
    )]
    pub(crate) prefill_chunk: usize,
    /// A wait before each request reaches the scheduler
    #[arg(
        long,
        default_value_t = 0.0,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) latency_ms: f64,

    /// Added to the first prefill of each new length, as when a kernel compiles
    #[arg(
        long,
        default_value_t = 0.0,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) compile_ms: f64,
    /// Added to a request for each image that isn't in the cache
    #[arg(
        long,
        default_value_t = 30.0,
        value_name = "MS",
        value_parser = millis,
        help_heading = "Speed"
    )]
    pub(crate) image_ms: f64,
    /// Each step's time is off by up to this share, at random
    #[arg(
        long,
        default_value_t = 0.0,
        value_name = "SHARE",
        value_parser = share,
        help_heading = "Speed"
    )]
    pub(crate) step_noise: f64,
    /// Speculate, for this many tokens a step, sent in one chunk
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = from(1, 64), help_heading = "Behaviour")]
    pub(crate) speculate: usize,
    /// The share of steps that have a draft. Under 1, it is like n-gram speculation
    #[arg(long, default_value_t = 1.0, value_name = "SHARE", value_parser = share, help_heading = "Behaviour")]
    pub(crate) draft_share: f64,
    /// The chance that a drafted token is accepted. Under 1, each prompt has its own, around this
    #[arg(long, default_value_t = 1.0, value_name = "SHARE", value_parser = share, help_heading = "Behaviour")]
    pub(crate) acceptance: f64,
    /// After the first token, send a chunk only once it holds this many
    #[arg(long, default_value_t = 1, value_name = "TOKENS", value_parser = from(1, 1 << 16), help_heading = "Behaviour")]
    pub(crate) stream_interval: usize,
    /// /metrics is brought up to date only this often
    #[arg(long, default_value_t = 0.0, value_name = "MS", value_parser = millis, help_heading = "Behaviour")]
    pub(crate) metrics_every_ms: f64,
    /// Reason for this many tokens before answering, unless the request turns thinking off
    #[arg(long = "reasoning-tokens", default_value_t = 0, value_name = "TOKENS", value_parser = tokens(0, 1 << 24), help_heading = "Behaviour")]
    pub(crate) reasoning: usize,
    /// Where the reasoning goes
    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "STYLE",
        help_heading = "Behaviour"
    )]
    pub(crate) reasoning_style: ReasoningStyle,
    /// Answer with a tool call
    #[arg(long, help_heading = "Behaviour")]
    pub(crate) tool_calls: bool,
    /// Misbehave. Faults that break a reply spare requests for up to 16 tokens, such as probes
    #[arg(
        long = "fault",
        value_enum,
        value_delimiter = ',',
        value_name = "NAME",
        help_heading = "Behaviour"
    )]
    faults: Vec<Fault>,
}

impl Settings {
    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Like SGLang's gateway, it lists its workers and names each reply's.
    pub(crate) fn is_router(&self) -> bool {
        self.is_cluster() && self.routing != Routing::Connection
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.workers + self.prefill_workers > 1 || self.max_workers.is_some()
    }

    pub(crate) fn key(&self) -> Option<String> {
        let read = |path| {
            std::fs::read_to_string(path)
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        self.api_key
            .clone()
            .or(self.api_key_file.as_ref().map(read))
    }

    pub(crate) fn kv_blocks(&self) -> usize {
        (self.kv_capacity / self.block_size).max(1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum ReasoningStyle {
    #[default]
    Reasoning,
    ReasoningContent,
    ThinkTags,
    Parts,
    /// It isn't sent, and only the usage counts it
    Hidden,
}

fn from(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

/// With or without a k, which is 1,024.
fn tokens(least: usize, most: usize) -> impl TypedValueParser<Value = usize> {
    move |text: &str| {
        let (digits, unit) = text
            .strip_suffix(['k', 'K'])
            .map_or((text, 1), |digits| (digits, 1024));
        let tokens = digits
            .parse()
            .ok()
            .and_then(|count: usize| count.checked_mul(unit));
        tokens
            .filter(|tokens| (least..=most).contains(tokens))
            .ok_or(format!(
                "give from {least} to {most} tokens, such as 512 or 8k"
            ))
    }
}

fn millis(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=60_000.0).contains(value))
        .ok_or("give from 0 to 60000 milliseconds")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or("give a share from 0 to 1")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Steps {
    #[default]
    Plain,
    /// A batch costs as much as the next power of two
    Padded,
    /// Each stream wakes more of the experts, until a step reads three times the weights
    Experts,
    /// No stream decodes while a prompt is computed
    PrefillFirst,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Scheduling {
    /// The one that came first
    #[default]
    Fcfs,
    /// The one with the lowest `priority` in its body, as in vLLM. A full cache preempts the highest
    Priority,
    /// One of the tenant with the fewest running. A tenant is a key, an x-tenant header and a `user`
    Fair,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (1.0..=100.0).contains(value))
        .ok_or("give a factor from 1 to 100")
}
