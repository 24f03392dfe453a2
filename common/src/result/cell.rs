//! One cell of a result.

use serde::{Deserialize, Serialize};

use crate::units;

/// A context length at a concurrency, and what was measured there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cell {
    pub phase: Phase,
    pub context_tokens: u32,
    pub max_tokens: u32,
    pub concurrency: Option<u32>,
    pub rate_per_s: Option<f64>,
    /// Counts from 0 under `--repeat`.
    pub repeat: u32,
    pub status: Status,
    pub attempts: u32,
    /// Why each earlier attempt was void.
    pub void_attempts: Vec<String>,
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    pub warmup_s: Option<f64>,
    pub measured_s: Option<f64>,
    /// The agents' windows began within this time of the common instant.
    pub alignment_ms: Option<f64>,
    pub prompt_tokens_mean: Option<f64>,
    pub output_tokens: Option<u64>,
    /// How output tokens were counted where the streams didn't count them.
    pub output_tokens_estimated: Option<String>,
    pub output_tokens_per_s: Option<f64>,
    pub output_tokens_per_s_ci95: Option<Range>,
    pub request_tokens_per_s: Option<f64>,
    pub prompt_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub active_requests_mean: Option<f64>,
    pub slo_attainment: Option<f64>,
    /// The part of the output that was reasoning, from 0 to 1.
    pub reasoning_share: Option<f64>,
    pub requests: Option<Requests>,
    pub failures: Vec<Failure>,
    pub ttft_ms: Option<Summary>,
    pub ttft_from_schedule_ms: Option<Summary>,
    pub first_answer_ms: Option<Summary>,
    pub tpot_ms: Option<Summary>,
    pub chunk_gap_ms: Option<Summary>,
    pub latency_ms: Option<Summary>,
    pub latency_from_schedule_ms: Option<Summary>,
    pub connect_ms: Option<Summary>,
    pub agents: Vec<Share>,
    pub replicas: Vec<Share>,
    /// Our count in each whole second of the window.
    pub output_tokens_by_second: Vec<f64>,
    /// The server's own account of the window, and of each second in it.
    pub server: Option<Activity>,
    pub server_by_second: Vec<Activity>,
    /// The merged histograms, relative to the result's directory.
    pub histograms: Option<String>,
}

impl Cell {
    /// `8K x 4`, or `prefill 8K`.
    pub fn label(&self) -> String {
        let context = units::tokens(self.context_tokens);
        let again = if self.repeat > 0 { format!(" (repeat {})", u64::from(self.repeat) + 1) } else { String::new() };
        match self.phase {
            Phase::Prefill => format!("prefill {context}{again}"),
            Phase::Decode => format!("{context} x {}{again}", self.streams()),
        }
    }

    /// The number of streams at once.
    pub fn streams(&self) -> u32 {
        self.concurrency.unwrap_or(1)
    }

    /// The checks that failed.
    pub fn faults(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.outcome == Outcome::Fail)
    }
}

/// What a cell measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Prefill,
    #[default]
    Decode,
}

/// A cell's verdict. The first that fits holds, so the least is the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Failed,
    ClientLimited,
    Suspect,
    Saturated,
    Valid,
    OverCapacity,
    OverContext,
    #[default]
    NotRun,
}

impl Status {
    /// The figures are the server's, for the workload that was asked.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Saturated | Self::Valid)
    }

    /// The cell ran, and its figures can't be relied on.
    pub fn is_untrusted(self) -> bool {
        self <= Self::Suspect
    }

    /// For people.
    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::ClientLimited => "client-limited",
            Self::Suspect => "suspect",
            Self::Saturated => "saturated",
            Self::Valid => "valid",
            Self::OverCapacity => "over capacity",
            Self::OverContext => "over context",
            Self::NotRun => "not run",
        }
    }
}

/// One thing that was looked at before trusting a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    /// The figure, and after a failure the remedy.
    pub detail: String,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Fail,
    NotMeasured,
}

/// A 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

/// started = completed + failed + unfinished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    pub started: u64,
    pub completed: u64,
    pub failed: u64,
    pub unfinished: u64,
    /// Sent again because a connection that had been idle died before any reply.
    pub reopened: u64,
}

/// The failed requests of one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub count: u64,
    pub sample: String,
}

/// A distribution of times, in milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub mean: f64,
    #[serde(default)]
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
    /// The percentiles that so few samples can't carry.
    #[serde(default)]
    pub too_few_for: Vec<String>,
}

/// One agent's or one replica's part of a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub name: String,
    pub streams: u32,
    pub output_tokens: u64,
    pub failed_requests: u64,
    pub ttft_p50_ms: Option<f64>,
    pub tpot_p50_ms: Option<f64>,
}

/// What the server's metrics said over a span, summed over replicas. Shares run from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The span's end, from the window's start.
    pub at_s: f64,
    pub prompt_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    pub kv_usage: Option<f64>,
    pub prefix_hit_rate: Option<f64>,
    pub preemptions: Option<f64>,
    pub acceptance_rate: Option<f64>,
    pub tokens_per_step: Option<f64>,
}
