//! A result made of another tool's figures, from a file that allows none of our checks.

use tokenswarm_common::api::Api;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{
    CacheMode, Cell, Check, FORMAT_VERSION, Outcome, Phase, Requests, Run, Statistic, Status,
    Summary, Target, UNIQUE_PREFIX, Workload,
};
use tokenswarm_common::units::grouped;

use super::values::{MOST_CELLS, withhold_scant_times};

const UNCHECKED: [CheckId; 6] = [
    CheckId::ClientLag,
    CheckId::PromptSize,
    CheckId::Cache,
    CheckId::Queue,
    CheckId::TokenCount,
    CheckId::Steadiness,
];

/// What the file says of the whole run.
pub(super) struct Source {
    pub(super) tool: &'static str,
    pub(super) version: String,
    pub(super) model: String,
    pub(super) api: Api,
    pub(super) is_complete: bool,
}

/// One load, in the terms that all these tools share.
#[derive(Default)]
pub(super) struct Benchmark {
    pub(super) rate_per_s: Option<f64>,
    pub(super) streams: u32,
    pub(super) duration_s: Option<f64>,
    pub(super) completed: u32,
    pub(super) failed: u32,
    pub(super) unfinished: u32,
    /// A request's mean.
    pub(super) prompt_tokens: Option<f64>,
    /// A request's mean.
    pub(super) output_tokens: Option<f64>,
    pub(super) output_tokens_per_s: Option<f64>,
    pub(super) requests_per_s: Option<f64>,
    pub(super) ttft: Times,
    pub(super) tpot: Times,
    pub(super) chunk_gap: Times,
    pub(super) latency: Times,
    /// Why the file itself calls it untrusted.
    pub(super) doubt: Option<String>,
}

/// A time's statistics, as far as the file has them, in milliseconds.
#[derive(Default)]
pub(super) struct Times(Summary);

impl Times {
    pub(super) fn by(get: impl Fn(Statistic) -> Option<f64>) -> Self {
        let mut summary = Summary::default();
        for statistic in Statistic::ALL {
            *summary.get_mut(statistic) = get(statistic);
        }
        Self(summary)
    }

    /// None without a mean and a median.
    fn summary(self, count: u32) -> Option<Summary> {
        self.0.p50.and(self.0.mean).map(|_| Summary {
            count: count.into(),
            ..self.0
        })
    }
}

pub(super) fn run(source: Source, benchmarks: Vec<Benchmark>) -> Result<Run, String> {
    if !(1..=MOST_CELLS).contains(&benchmarks.len()) {
        return Err(format!(
            "it is a result of {}, but doesn't hold from 1 to {} loads",
            source.tool,
            grouped(MOST_CELLS as u64)
        ));
    }
    let mut cells: Vec<Cell> = Vec::new();
    for benchmark in benchmarks {
        let mut cell = cell(benchmark);
        cell.repeat = cells
            .iter()
            .filter(|other| other.is_repeat_of(&cell))
            .count() as u32;
        cells.push(cell);
    }
    Ok(Run {
        format_version: FORMAT_VERSION,
        complete: source.is_complete,
        stopped: (!source.is_complete).then(|| format!("{} was stopped", source.tool)),
        tool_version: source.version,
        imported_from: Some(source.tool.into()),
        target: Target {
            engine: "unknown".into(),
            model: source.model,
            ..Target::default()
        },
        workload: Workload {
            endpoint: source.api.name().into(),
            prefix: UNIQUE_PREFIX.into(),
            cache: CacheMode::Cold.name().into(),
            max_tokens: cells[0].max_tokens,
            name: cells[0].workload.clone(),
            ..Workload::default()
        },
        cells,
        ..Run::default()
    })
}

fn cell(benchmark: Benchmark) -> Cell {
    let Benchmark {
        completed,
        failed,
        unfinished,
        rate_per_s,
        ..
    } = benchmark;
    let [context_tokens, max_tokens] = [benchmark.prompt_tokens, benchmark.output_tokens]
        .map(|mean| mean.unwrap_or(0.0).round() as u32);
    let mut cell = Cell {
        phase: if rate_per_s.is_some() {
            Phase::Rate
        } else {
            Phase::Decode
        },
        context_tokens,
        max_tokens,
        concurrency: rate_per_s.is_none().then_some(benchmark.streams.max(1)),
        rate_per_s,
        workload: Some(format!("{context_tokens} in, {max_tokens} out")),
        status: Status::Valid,
        attempts: 1,
        measured_s: benchmark.duration_s,
        prompt_tokens_mean: benchmark.prompt_tokens,
        output_tokens_mean: benchmark.output_tokens,
        output_tokens: benchmark
            .output_tokens
            .map(|mean| (mean * f64::from(completed)).round() as u64),
        output_tokens_per_s: benchmark.output_tokens_per_s,
        requests_per_s: benchmark.requests_per_s,
        requests: Some(Requests {
            started: u64::from(completed) + u64::from(failed) + u64::from(unfinished),
            completed: completed.into(),
            failed: failed.into(),
            unfinished: unfinished.into(),
            ..Requests::default()
        }),
        ttft_ms: benchmark.ttft.summary(completed),
        tpot_ms: benchmark.tpot.summary(completed),
        chunk_gap_ms: benchmark.chunk_gap.summary(completed),
        latency_ms: benchmark.latency.summary(completed),
        ..Cell::default()
    };
    withhold_scant_times(&mut cell);
    cell.request_tokens_per_s = cell
        .tpot_ms
        .as_ref()
        .and_then(|tpot| Some(1000.0 / tpot.p50?));

    let (status, outcome, detail) = if cell.output_tokens_per_s.is_none() {
        (
            Status::Failed,
            Outcome::Fail,
            "the file has no speed for it.".into(),
        )
    } else if let Some(doubt) = benchmark.doubt {
        (Status::Suspect, Outcome::Fail, doubt)
    } else if failed > 0 {
        (
            Status::Suspect,
            Outcome::Fail,
            format!("{failed} of its requests failed, and are left out of the latencies."),
        )
    } else {
        (Status::Valid, Outcome::Pass, "no request failed".into())
    };
    cell.status = status;
    cell.checks
        .push(Check::new(CheckId::Failures, outcome, detail));
    cell.checks.extend(UNCHECKED.map(|id| {
        Check::new(
            id,
            Outcome::NotMeasured,
            "it is unchecked, since the file doesn't show it".into(),
        )
    }));
    cell
}
