//! One cell of a result.

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::notes::Notes;
use super::parts::{
    Activity, Adjusted, EarlyEnd, Failure, GpuFigures, Objective, Overdue, Requests, Share,
    SloOutcome,
};
use super::sampling::Sampling;
use super::summary::{Statistic, Summary};
use super::timeline::{Period, StageFigures, Stretch};
use super::verdict::{Check, Outcome, Status, VerdictAt};
use super::withheld::Withheld;
use crate::check::CheckId;
use crate::metric::{LimitedTime, Metric};
use crate::slo::Clause;
use crate::units;
use tokenswarm_stats::Range;

/// With less of a warm prompt cached, the prefill of the rest shows in the TTFT.
const SCANT_CACHED_SHARE: f64 = 0.8;
const ONE_TOKEN_A_STEP: f64 = 1.02;

/// A context length at a concurrency, and what was measured there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Cell {
    /// Only a class has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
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
    /// It kept a queue, and the server later ran more requests at once, so it had grown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outgrown: bool,
    /// Null unless it is a search's probe that was decided before its window was over.
    pub ended_early: Option<EarlyEnd>,
    pub attempts: u32,
    /// Why each earlier attempt was void.
    pub void_attempts: Vec<String>,
    pub checks: Vec<Check>,
    /// For other SLOs, from the strictest. Empty unless requests failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_verdicts: Vec<VerdictAt>,
    #[serde(flatten)]
    pub notes: Notes,
    /// The figures that its samples can't support.
    pub withheld: Vec<Withheld>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overdue: Vec<Overdue>,
    /// Rises when a figure's definition changes.
    pub method: Option<u32>,
    /// The figures that it measured by an earlier definition. Each compares only with its like.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redefined: Vec<String>,
    /// Any intervals of its times take no account of how the load swung.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rough_intervals: bool,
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
    /// Only in a cell of format 1: the share within which it expected a run of its seed to repeat
    /// the throughput.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_seed_margin: Option<f64>,
    pub request_tokens_per_s: Option<f64>,
    /// Decode steps a second for one stream: its speed without the luck of speculation.
    pub steps_per_s: Option<f64>,
    /// Null unless the server speculates.
    pub tokens_per_step: Option<f64>,
    pub prompt_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub requests_per_s_ci95: Option<Range>,
    /// In an open loop, the requests that were planned in the window, over its length.
    pub offered_requests_per_s: Option<f64>,
    /// Of embeddings and rerank.
    pub inputs_per_s: Option<f64>,
    /// Of embeddings and rerank. A query's tokens count with each document.
    pub input_tokens_per_s: Option<f64>,
    /// Of transcriptions.
    pub audio_seconds_per_s: Option<f64>,
    /// A transcription's latency over its recording's length.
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
    /// The requests that `slo_attainment` is a share of.
    pub slo_requests: Option<u64>,
    /// True only if `slo_outcome` is `met`.
    pub slo_met: Option<bool>,
    pub slo_outcome: Option<SloOutcome>,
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
    /// Null unless its replies are text of several tokens.
    pub replies: Option<super::replies::Replies>,
    /// With `--abandon`, the mean of the tokens that the server made for a client that had gone.
    pub tokens_after_hang_up: Option<f64>,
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
    /// Null where the model doesn't track the server. The figures beside it stay as measured.
    pub steady_state: Option<super::steady_state::SteadyState>,
    /// Each is like a cell of its own requests. Its `workload` is this cell's label.
    pub classes: Vec<Cell>,
    /// Its classes have settings of their own, and each is judged by itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_tenants: bool,
    pub agents: Vec<Share>,
    pub replicas: Vec<Share>,
    /// Null for one server.
    pub cluster: Option<Cluster>,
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
    /// Null if its intervals weren't measured from its own slices.
    pub sampling: Option<Sampling>,
    /// The merged histograms, relative to the result's directory.
    pub histograms: Option<String>,
    /// The record of each request, relative to the result's directory.
    pub request_records: Option<String>,
}

impl Cell {
    /// Of the cells that are measured now.
    pub const METHOD: u32 = 2;

    /// None unless the figure at this path is withheld.
    pub fn withheld_at(&self, path: &str) -> Option<&Withheld> {
        self.withheld
            .iter()
            .find(|withheld| withheld.figure == path)
    }

    pub fn why_withheld(&self, path: &str) -> Option<&str> {
        Some(&self.withheld_at(path)?.reason)
    }

    /// Each of its distributions of times, with its metric and its place in the cell.
    pub fn summaries_mut(&mut self) -> Vec<(Metric, String, &mut Summary)> {
        let mut all = vec![
            (Metric::Ttft, String::new(), &mut self.ttft_ms),
            (
                Metric::FirstAnswer,
                String::new(),
                &mut self.first_answer_ms,
            ),
            (Metric::Tpot, String::new(), &mut self.tpot_ms),
            (Metric::ChunkGap, String::new(), &mut self.chunk_gap_ms),
            (Metric::Latency, String::new(), &mut self.latency_ms),
            (
                Metric::TtftFromSchedule,
                String::new(),
                &mut self.ttft_from_schedule_ms,
            ),
            (
                Metric::LatencyFromSchedule,
                String::new(),
                &mut self.latency_from_schedule_ms,
            ),
            (Metric::Connect, String::new(), &mut self.connect_ms),
            (Metric::SendLag, String::new(), &mut self.send_lag_ms),
        ];
        for (place, class) in self.classes.iter_mut().enumerate() {
            let times = [
                (Metric::Ttft, &mut class.ttft_ms),
                (Metric::TtftFromSchedule, &mut class.ttft_from_schedule_ms),
                (Metric::Tpot, &mut class.tpot_ms),
                (Metric::ChunkGap, &mut class.chunk_gap_ms),
                (Metric::Latency, &mut class.latency_ms),
                (
                    Metric::LatencyFromSchedule,
                    &mut class.latency_from_schedule_ms,
                ),
            ];
            all.extend(times.map(|(metric, times)| (metric, format!("classes.{place}."), times)));
        }
        if let Some(raw) = &mut self.adjusted {
            all.push((Metric::Tpot, "adjusted.".into(), &mut raw.tpot_ms));
            all.push((Metric::ChunkGap, "adjusted.".into(), &mut raw.chunk_gap_ms));
        }
        let placed = all.into_iter().filter_map(|(metric, parent, times)| {
            Some((metric, parent + &metric.path(), times.as_mut()?))
        });
        placed.collect()
    }

    pub fn times(&self, metric: Metric) -> Option<&Summary> {
        match metric {
            Metric::Ttft => self.ttft_ms.as_ref(),
            Metric::FirstAnswer => self.first_answer_ms.as_ref(),
            Metric::Tpot => self.tpot_ms.as_ref(),
            Metric::ChunkGap => self.chunk_gap_ms.as_ref(),
            Metric::Latency => self.latency_ms.as_ref(),
            Metric::Connect => self.connect_ms.as_ref(),
            Metric::TtftFromSchedule => self.ttft_from_schedule_ms.as_ref(),
            Metric::LatencyFromSchedule => self.latency_from_schedule_ms.as_ref(),
            Metric::SendLag => self.send_lag_ms.as_ref(),
            // Only its histogram is kept.
            Metric::LongestGap => None,
        }
    }

    pub fn withheld_time(&self, metric: Metric, statistic: Statistic) -> Option<&Withheld> {
        self.withheld_at(&statistic.path_in(&metric.path()))
    }

    /// What the samples gave, even if that is withheld. It may steer a run or count requests, and is
    /// never shown.
    pub fn raw_time(&self, metric: Metric, statistic: Statistic) -> Option<f64> {
        self.times(metric)?
            .get(statistic)
            .or_else(|| self.withheld_time(metric, statistic)?.value)
    }

    /// What to do about too few samples.
    pub fn cure_for_few_samples(&self) -> &'static str {
        if self.phase == Phase::Prefill {
            "A prefill row has only a few, so go by its median, or pass --no-prefill."
        } else if self.partial {
            "Let the cell run for longer."
        } else if self.staged {
            "Lengthen the stages."
        } else if self.warmup_s.is_some() {
            "Raise --duration."
        } else {
            "Send more requests."
        }
    }

    /// The requests that its SLO could be judged by.
    pub fn judged_requests(&self) -> Option<u64> {
        self.slo_requests
            .or(self.slo.iter().map(Objective::requests).min())
    }

    /// Its classes, if each is judged by itself.
    pub fn tenants(&self) -> &[Self] {
        if self.has_tenants { &self.classes } else { &[] }
    }

    /// What stands for it where results are compared: its tenants, or else itself.
    pub fn judged_parts(&self) -> &[Self] {
        match self.tenants() {
            [] => std::slice::from_ref(self),
            tenants => tenants,
        }
    }

    /// Tells its classes which cell they are of, and gives its verdict to those without one.
    pub fn adopt_classes(&mut self) {
        let label = self.load_label();
        for class in &mut self.classes {
            class.workload = Some(label.clone());
            (class.phase, class.repeat, class.confirms) = (self.phase, self.repeat, self.confirms);
            if class.status == Status::NotRun {
                class.status = self.status;
            }
        }
    }

    /// The clauses that it was judged by.
    pub fn clauses(&self) -> impl Iterator<Item = Clause> {
        self.slo
            .iter()
            .filter_map(|objective| Clause::parse(&objective.clause).ok())
    }

    /// Sets the SLO's outcome by that of its clauses.
    pub fn conclude_slo(&mut self) {
        let has = |holds| self.slo.iter().any(|objective| objective.holds == holds);
        let outcome = if has(Some(false)) {
            SloOutcome::Missed
        } else if has(None) {
            SloOutcome::Undecided
        } else {
            SloOutcome::Met
        };
        self.slo_outcome = Some(outcome);
        self.slo_met = Some(outcome == SloOutcome::Met);
    }

    /// With the goodput, which follows from it.
    pub fn withhold_attainment(&mut self, doubt: &Withheld) {
        self.slo_attainment_ci95 = None;
        self.goodput_requests_per_s_ci95 = None;
        for (path, number) in [
            ("slo_attainment", self.slo_attainment.take()),
            ("goodput_requests_per_s", self.goodput_requests_per_s.take()),
            ("goodput_tokens_per_s", self.goodput_tokens_per_s.take()),
        ] {
            if number.is_some() {
                self.withheld.push(doubt.of(path, number));
            }
        }
    }

    pub fn is_slo_undecided(&self) -> bool {
        self.slo_outcome == Some(SloOutcome::Undecided)
    }

    /// The objectives that too few of its requests met, whether or not that was luck.
    pub fn shortfalls(&self) -> impl Iterator<Item = &Objective> {
        self.slo.iter().filter(|objective| {
            Clause::parse(&objective.clause).is_ok_and(|clause| {
                !clause.holds(
                    objective
                        .requests_met
                        .saturating_add(objective.requests_unknown),
                    objective.requests_missed,
                )
            })
        })
    }

    /// Why it withholds its TTFT or its latency altogether, with the cure.
    pub fn why_waits_are_withheld(&self) -> Option<&str> {
        let median = |metric| self.withheld_time(metric, Statistic::P50);
        Some(&median(Metric::Ttft).or(median(Metric::Latency))?.reason)
    }

    /// Why its longest TTFT is withheld, if that is because some streams never got their turn.
    pub fn streams_left_waiting(&self) -> Option<&Withheld> {
        let has_unanswered = self
            .requests
            .is_some_and(|requests| requests.unanswered > 0);
        self.withheld_time(Metric::Ttft, Statistic::Max)
            .filter(|longest| longest.check.is_none() && has_unanswered)
    }

    /// The tok/s of a request, unless some users got nothing.
    pub fn users_speed(&self) -> Option<f64> {
        self.request_tokens_per_s
            .filter(|_| self.streams_left_waiting().is_none())
    }

    /// `8K x 4`, `prefill 8K`, `chat at 5/s` or `replay`.
    pub fn label(&self) -> String {
        match self.occasion() {
            Some(occasion) => format!("{} ({occasion})", self.load_label()),
            None => self.load_label(),
        }
    }

    /// The label that all its repeats share.
    pub fn load_label(&self) -> String {
        let requests = self.requests_label();
        match self.phase {
            _ if let Some(name) = &self.name => format!("{name} in {requests}"),
            Phase::Prefill => format!("prefill {requests}"),
            Phase::Decode => format!("{requests} x {}", self.streams()),
            Phase::Rate => format!("{requests} at {}/s", units::rate(self.load())),
            Phase::Replay if self.staged => format!("{requests} in stages"),
            Phase::Replay => "replay".into(),
        }
    }

    /// Its workload's name, or else its context.
    pub fn requests_label(&self) -> String {
        self.workload
            .clone()
            .unwrap_or_else(|| units::tokens(self.context_tokens))
    }

    /// What sets it apart from the first cell at its load.
    pub fn occasion(&self) -> Option<String> {
        if self.confirms {
            return Some("confirming".into());
        }
        (self.repeat > 0).then(|| format!("repeat {}", u64::from(self.repeat) + 1))
    }

    /// Both have one load, whichever repeats they are.
    pub fn is_repeat_of(&self, other: &Self) -> bool {
        Self {
            repeat: other.repeat,
            ..self.as_planned()
        } == other.as_planned()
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

    /// The tokens a step, if speculation moved its speed.
    pub fn speculation(&self) -> Option<f64> {
        self.tokens_per_step
            .filter(|tokens| *tokens > ONE_TOKEN_A_STEP)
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

    /// Workers came or went while it ran.
    pub fn has_changed_workers(&self) -> bool {
        self.has_fault(CheckId::Workers)
            || self
                .cluster
                .as_ref()
                .is_some_and(|cluster| !cluster.changes.is_empty())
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

    /// The time to the last token that a user would see.
    pub fn users_latency(&self) -> Option<&Summary> {
        self.latency_from_schedule_ms
            .as_ref()
            .or(self.latency_ms.as_ref())
    }

    /// The times that an SLO's limit is on. Of gaps it is all of them, though the limit is on each
    /// request's longest.
    pub fn limited_metric(&self, time: LimitedTime) -> Metric {
        match time {
            LimitedTime::Ttft if self.ttft_from_schedule_ms.is_some() => Metric::TtftFromSchedule,
            LimitedTime::Latency if self.latency_from_schedule_ms.is_some() => {
                Metric::LatencyFromSchedule
            }
            time => time.metric(),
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
        let token_s = self.tpot_ms.as_ref()?.p50.filter(|millis| *millis > 0.0)? / 1000.0;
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
