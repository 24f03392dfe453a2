//! One cell of a result.

use serde::{Deserialize, Serialize};

use super::parts::{
    Activity, Adjusted, ClassFigures, Failure, GpuFigures, Objective, Requests, Share,
};
use super::summary::{Statistic, Summary};
use super::timeline::{Period, StageFigures, Stretch};
use super::verdict::{Check, Outcome, Status};
use super::withheld::Withheld;
use crate::check::CheckId;
use crate::metric::LimitedTime;
use crate::units;
use tokenswarm_stats::Range;

/// With less of a warm prompt cached, the prefill of the rest shows in the TTFT.
const SCANT_CACHED_SHARE: f64 = 0.8;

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
    /// Inputs in a request for embeddings, or documents to rerank. Each has `context_tokens`.
    pub batch_size: Option<u32>,
    /// The preset, `mix` or file that the requests came from. The two lengths above are then the
    /// means of its first turns.
    pub workload: Option<String>,
    /// In a search: this cell was made long enough to confirm the answer.
    pub confirms: bool,
    /// Its rate follows `--stages`. Its phase is then `replay`, and `rate_per_s` is their mean.
    pub staged: bool,
    /// Counts from 0 under `--repeat`.
    pub repeat: u32,
    pub status: Status,
    /// It was stopped early, and is judged on the time that it ran.
    pub partial: bool,
    pub attempts: u32,
    /// Why each earlier attempt was void.
    pub void_attempts: Vec<String>,
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    /// What this cell can't tell. Each such figure is null, or is in its `too_few_for`.
    pub withheld: Vec<Withheld>,
    /// Rises when a figure's definition changes. The first release's cells have none.
    pub method: Option<u32>,
    pub warmup_s: Option<f64>,
    pub measured_s: Option<f64>,
    /// Null unless `--precision` ended a warm window early, and its figures are corrected to the
    /// whole one.
    pub adjusted: Option<Adjusted>,
    /// The agents' windows began within this time of the common instant.
    pub alignment_ms: Option<f64>,
    pub prompt_tokens_mean: Option<f64>,
    pub output_tokens: Option<u64>,
    /// How output tokens were counted where the streams didn't count them.
    pub output_tokens_estimated: Option<String>,
    pub output_tokens_per_s: Option<f64>,
    pub output_tokens_per_s_ci95: Option<Range>,
    /// The share within which a run with the same seed repeats the throughput. It draws the same
    /// lengths and times, so this leaves out most of their chance.
    pub same_seed_margin: Option<f64>,
    pub request_tokens_per_s: Option<f64>,
    pub prompt_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub requests_per_s_ci95: Option<Range>,
    /// In an open loop, the requests that were planned in the window, over its length.
    pub offered_requests_per_s: Option<f64>,
    /// These two are of embeddings and rerank. A query's tokens count with each document.
    pub inputs_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    /// These two are of transcriptions. The factor is the latency over the recording's length.
    pub audio_seconds_per_s: Option<f64>,
    pub real_time_factor: Option<f64>,
    /// The part of the images or recordings that the server found in its cache, from 0 to 1.
    pub media_hit_share: Option<f64>,
    /// Of agents' sessions: the share of the prompts' tokens that an unlimited cache would have
    /// served.
    pub reusable_share: Option<f64>,
    /// The part of that which is the server's own last replies, also as a share of the prompts.
    pub reply_share: Option<f64>,
    /// The mean time of a session, with its pauses.
    pub session_s: Option<f64>,
    pub active_requests_mean: Option<f64>,
    pub slo_attainment: Option<f64>,
    pub slo_attainment_ci95: Option<Range>,
    pub slo_met: Option<bool>,
    pub slo: Vec<Objective>,
    /// Of the requests that met every limit.
    pub goodput_requests_per_s: Option<f64>,
    pub goodput_requests_per_s_ci95: Option<Range>,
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
    /// The server's own account of the window, and of each second in it. Beyond 1,000 seconds, each
    /// entry covers several.
    pub server: Option<Activity>,
    pub server_by_second: Vec<Activity>,
    pub gpu: Option<GpuFigures>,
    /// At most 1,000 entries, which grow with the window. A cell of `--requests` has none.
    pub timeline: Vec<Period>,
    pub slo_missed_in: Vec<Stretch>,
    pub stages: Vec<StageFigures>,
    /// The merged histograms, relative to the result's directory.
    pub histograms: Option<String>,
    /// The record of each request, likewise.
    pub request_records: Option<String>,
}

impl Cell {
    /// How the note on a probe that ended early begins, in every release.
    pub const CUT_SHORT: &str = "The window was cut short";

    /// Of the cells that this release measures. `docs/results.md` says what each method changed.
    pub const METHOD: u32 = 2;

    /// None unless the figure at this path is withheld.
    pub fn why_withheld(&self, path: &str) -> Option<&str> {
        let withheld = self
            .withheld
            .iter()
            .find(|withheld| withheld.figure == path)?;
        Some(&withheld.reason)
    }

    /// The SLO isn't met, though no clause is known to be missed.
    pub fn is_slo_undecided(&self) -> bool {
        self.slo_met == Some(false)
            && self
                .slo
                .iter()
                .all(|objective| objective.holds != Some(false))
    }

    /// A statistic of one of this cell's times, unless it is withheld. The first release withheld
    /// nothing, and only marked what too few samples can't carry.
    pub fn told(&self, times: Option<&Summary>, statistic: Statistic) -> Option<f64> {
        let times = times?;
        let withholds = self.method.is_some() || !self.withheld.is_empty();
        (!withholds || times.carries(statistic)).then(|| times.get(statistic))
    }

    /// One of this cell's times, unless even its median is withheld.
    pub fn told_times<'a>(&self, times: Option<&'a Summary>) -> Option<&'a Summary> {
        self.told(times, Statistic::P50).and(times)
    }

    /// Why it withholds its TTFT or its latency altogether, with the cure.
    pub fn why_waits_are_withheld(&self) -> Option<&str> {
        self.why_withheld("ttft_ms.p50")
            .or(self.why_withheld("latency_ms.p50"))
    }

    /// `8K x 4`, `prefill 8K`, `chat at 5/s` or `replay`.
    pub fn label(&self) -> String {
        let context = self
            .workload
            .clone()
            .unwrap_or_else(|| units::tokens(self.context_tokens));
        let again = if self.confirms {
            " (confirming)".into()
        } else if self.repeat > 0 {
            format!(" (repeat {})", u64::from(self.repeat) + 1)
        } else {
            String::new()
        };
        match self.phase {
            Phase::Prefill => format!("prefill {context}{again}"),
            Phase::Decode => format!("{context} x {}{again}", self.streams()),
            Phase::Rate => format!(
                "{context} at {}/s{again}",
                units::rate(self.rate_per_s.unwrap_or(0.0))
            ),
            Phase::Replay if self.staged => format!("{context} in stages{again}"),
            Phase::Replay => format!("replay{again}"),
        }
    }

    /// The same for all its repeats.
    pub fn label_without_repeat(&self) -> String {
        Self {
            repeat: 0,
            ..self.as_planned()
        }
        .label()
    }

    /// Its load, without anything that was measured.
    pub fn as_planned(&self) -> Self {
        let Self {
            phase,
            context_tokens,
            max_tokens,
            concurrency,
            rate_per_s,
            batch_size,
            confirms,
            staged,
            repeat,
            ..
        } = *self;
        Self {
            phase,
            context_tokens,
            max_tokens,
            concurrency,
            rate_per_s,
            batch_size,
            confirms,
            staged,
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
        self.cached_share
            .filter(|share| *share < SCANT_CACHED_SHARE)
    }

    /// Whether this check failed.
    pub fn has_fault(&self, id: CheckId) -> bool {
        self.faults().any(|check| check.is(id))
    }

    /// Whether this check was made, and passed.
    pub fn has_passed(&self, id: CheckId) -> bool {
        self.checks
            .iter()
            .any(|check| check.is(id) && check.outcome == Outcome::Pass)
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

    /// Those that an SLO's limit is on. Of gaps it is all of them, though the limit is on each
    /// request's longest.
    pub fn limited_times(&self, time: LimitedTime) -> Option<&Summary> {
        match time {
            LimitedTime::Ttft => self.users_ttft(),
            LimitedTime::FirstAnswer => self.first_answer_ms.as_ref(),
            LimitedTime::Tpot => self.tpot_ms.as_ref(),
            LimitedTime::ChunkGap => self.chunk_gap_ms.as_ref(),
            LimitedTime::Latency => self.users_latency(),
        }
    }

    /// What a user waits for first: the first token, or the whole reply if it isn't streamed.
    pub fn users_wait(&self) -> Option<&Summary> {
        self.users_ttft().or(self.users_latency())
    }

    /// What it got done a second, and the unit of that.
    pub fn work(&self) -> Option<(f64, &'static str)> {
        let rates = [
            (self.inputs_per_s, "inputs/s"),
            (self.audio_seconds_per_s, "audio s/s"),
            (self.output_tokens_per_s, "tok/s"),
            (self.requests_per_s, "requests/s"),
        ];
        rates
            .into_iter()
            .find_map(|(rate, unit)| Some((rate?, unit)))
    }

    /// The window that its figures stand for.
    pub fn window_s(&self) -> Option<f64> {
        self.adjusted
            .as_ref()
            .map(|adjusted| adjusted.window_s)
            .or(self.measured_s)
    }

    /// Of a warm stream over the window, with its reply so far.
    pub fn mean_warm_context(&self) -> Option<f64> {
        let token_s = self
            .told(self.tpot_ms.as_ref(), Statistic::P50)
            .filter(|millis| *millis > 0.0)?
            / 1000.0;
        let warmup_s = self.warmup_s.unwrap_or(0.0);
        let reply = f64::from(self.max_tokens);
        let last = (warmup_s + self.window_s()?) / token_s;
        let generated = if last >= reply || self.requests?.completed > 0 {
            reply / 2.0
        } else {
            (warmup_s / token_s + last) / 2.0
        };
        Some(f64::from(self.context_tokens) + generated)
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
