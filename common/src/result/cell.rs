//! One cell of a result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::statistics::Range;
use crate::units;

/// A context length at a concurrency, and what was measured there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Cell {
    pub phase: Phase,
    pub context_tokens: u32,
    pub max_tokens: u32,
    pub concurrency: Option<u32>,
    pub rate_per_s: Option<f64>,
    /// The preset, `mix` or file that the requests came from. The two lengths above are then the means of its first turns.
    pub workload: Option<String>,
    /// In a search: this cell was made long enough to confirm the answer.
    pub confirms: bool,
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
    /// In an open loop, the requests that were planned in the window, over its length.
    pub offered_requests_per_s: Option<f64>,
    pub active_requests_mean: Option<f64>,
    pub slo_attainment: Option<f64>,
    pub slo_met: Option<bool>,
    pub slo: Vec<Objective>,
    /// Of the requests that met every limit.
    pub goodput_requests_per_s: Option<f64>,
    pub goodput_tokens_per_s: Option<f64>,
    /// Of completed requests.
    pub output_tokens_mean: Option<f64>,
    /// The part of the prompts' tokens that the server had cached, from 0 to 1.
    pub cached_share: Option<f64>,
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
    /// How late the agents took up planned requests.
    pub send_lag_ms: Option<Summary>,
    pub classes: Vec<ClassFigures>,
    pub agents: Vec<Share>,
    pub replicas: Vec<Share>,
    /// Our count in each whole second of the window.
    pub output_tokens_by_second: Vec<f64>,
    /// The server's own account of the window, and of each second in it.
    pub server: Option<Activity>,
    pub server_by_second: Vec<Activity>,
    pub gpu: Option<GpuFigures>,
    /// The merged histograms, relative to the result's directory.
    pub histograms: Option<String>,
    /// The record of each request, likewise.
    pub request_records: Option<String>,
}

impl Cell {
    /// `8K x 4`, `prefill 8K`, `chat at 5/s` or `replay`.
    pub fn label(&self) -> String {
        let context = self
            .workload
            .clone()
            .unwrap_or_else(|| units::tokens(self.context_tokens));
        let again = match self.repeat {
            _ if self.confirms => " (confirming)".into(),
            0 => String::new(),
            repeat => format!(" (repeat {})", u64::from(repeat) + 1),
        };
        match self.phase {
            Phase::Prefill => format!("prefill {context}{again}"),
            Phase::Decode => format!("{context} x {}{again}", self.streams()),
            Phase::Rate => format!(
                "{context} at {}/s{again}",
                units::rate(self.rate_per_s.unwrap_or(0.0))
            ),
            Phase::Replay => format!("replay{again}"),
        }
    }

    /// Its load, without anything that was measured.
    pub fn as_planned(&self) -> Self {
        let Self {
            phase,
            context_tokens,
            max_tokens,
            concurrency,
            rate_per_s,
            confirms,
            repeat,
            ..
        } = *self;
        Self {
            phase,
            context_tokens,
            max_tokens,
            concurrency,
            rate_per_s,
            confirms,
            repeat,
            workload: self.workload.clone(),
            ..Self::default()
        }
    }

    /// Its rate, or else its streams.
    pub fn load(&self) -> f64 {
        self.rate_per_s.unwrap_or(self.streams().into())
    }

    /// The cached part of its prompts, if that was so small that the rest's prefill shows in the
    /// TTFT.
    pub fn scant_cached_share(&self) -> Option<f64> {
        self.cached_share.filter(|share| *share < 0.8)
    }

    /// Whether this check failed.
    pub fn has_fault(&self, name: &str) -> bool {
        self.faults().any(|check| check.name == name)
    }

    /// The time to the first token that a user would see: in an open loop, from the planned send.
    pub fn users_ttft(&self) -> Option<&Summary> {
        self.ttft_from_schedule_ms
            .as_ref()
            .or(self.ttft_ms.as_ref())
    }

    /// Likewise, to the last token.
    pub fn users_latency(&self) -> Option<&Summary> {
        self.latency_from_schedule_ms
            .as_ref()
            .or(self.latency_ms.as_ref())
    }

    /// The number of streams at once.
    pub fn streams(&self) -> u32 {
        self.concurrency.unwrap_or(1)
    }

    /// The checks that failed.
    pub fn faults(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.outcome == Outcome::Fail)
    }
}

/// What a cell measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Prefill,
    #[default]
    /// A closed loop.
    Decode,
    Rate,
    Replay,
}

impl Phase {
    /// Requests go out on a schedule.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Rate | Self::Replay)
    }

    /// As in `result.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Rate => "rate",
            Self::Replay => "replay",
        }
    }
}

/// A cell's verdict. The first that fits holds, so the least is the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

    /// Load was sent, whatever came of it.
    pub fn has_run(self) -> bool {
        self <= Self::Valid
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    /// The figure, and after a failure the remedy.
    pub detail: String,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Fail,
    NotMeasured,
}

/// started = completed + failed + unfinished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Requests {
    pub started: u64,
    pub completed: u64,
    pub failed: u64,
    pub unfinished: u64,
    /// Sent again because a connection that had been idle died before any reply.
    pub reopened: u64,
    /// Started late, because the cap on requests in flight was reached.
    pub delayed: u64,
    /// Planned and never started, for the same reason.
    pub held_back: u64,
}

/// The failed requests of one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub cause: String,
    pub count: u64,
    pub sample: String,
}

/// A distribution of times, in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    #[serde(default)]
    pub stddev: Option<f64>,
    /// Of the mean and the percentiles, by name, as if every fourth sample were independent.
    #[serde(default)]
    pub ci95: BTreeMap<String, Range>,
}

impl Summary {
    /// A statistic by its field's name.
    pub fn get(&self, name: &str) -> Option<f64> {
        let all = [
            ("mean", self.mean),
            ("min", self.min),
            ("p50", self.p50),
            ("p90", self.p90),
            ("p95", self.p95),
            ("p99", self.p99),
            ("max", self.max),
        ];
        all.into_iter()
            .find(|statistic| statistic.0 == name)
            .map(|statistic| statistic.1)
    }

    /// The percentiles for which there is over a 5% chance that none of so many samples came from
    /// beyond them.
    pub fn too_few(count: u64) -> Vec<String> {
        [("p90", 29), ("p95", 59), ("p99", 299)]
            .into_iter()
            .filter(|(_, least)| count < *least)
            .map(|(name, _)| name.into())
            .collect()
    }

    /// Whether there are enough samples for it.
    pub fn carries(&self, name: &str) -> bool {
        self.too_few_for.iter().all(|few| few != name)
    }
}

/// One agent's or one replica's part of a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Share {
    pub name: String,
    /// In an open loop, its mean number of open requests.
    pub streams: u32,
    pub requests: u64,
    pub output_tokens: u64,
    pub failed_requests: u64,
    pub ttft_p50_ms: Option<f64>,
    pub tpot_p50_ms: Option<f64>,
}

/// What the server's metrics said over a span, summed over replicas. Shares run from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

/// One clause of the SLO.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Objective {
    pub clause: String,
    /// Null if no request could tell.
    pub holds: Option<bool>,
    pub requests_met: u64,
    pub requests_missed: u64,
}

/// One class of a mix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ClassFigures {
    pub name: String,
    pub requests: Requests,
    pub prompt_tokens_mean: Option<f64>,
    pub output_tokens_per_s: f64,
    pub slo_attainment: Option<f64>,
    pub ttft_ms: Option<Summary>,
    pub ttft_from_schedule_ms: Option<Summary>,
    pub tpot_ms: Option<Summary>,
    pub chunk_gap_ms: Option<Summary>,
    pub latency_ms: Option<Summary>,
    pub latency_from_schedule_ms: Option<Summary>,
}

/// All the GPUs that were watched, together, over the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuFigures {
    pub gpus: u32,
    /// Their mean, from 0 to 1.
    pub utilization: Option<f64>,
    pub memory_used_gib: Option<f64>,
    pub watts: Option<f64>,
    pub joules_per_output_token: Option<f64>,
    /// The readings never changed, so they may be from before the cell.
    pub may_be_stale: bool,
}
