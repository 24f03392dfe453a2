//! A row for each cell, with the names of `result.json`. A missing value is an empty field.

use serde_json::{Value, json};
use tokenswarm_common::result::{Cell, Phase, Run};
use tokenswarm_common::text::one_line;

/// Dots lead into a cell's JSON, and become underscores in the heading.
const FIGURES: &str = "phase context_tokens max_tokens concurrency rate_per_s repeat status attempts measured_s \
    prompt_tokens_mean output_tokens output_tokens_per_s output_tokens_per_s_ci95.low output_tokens_per_s_ci95.high \
    request_tokens_per_s prompt_tokens_per_s requests_per_s active_requests_mean slo_attainment reasoning_share \
    requests.started requests.completed requests.failed requests.unfinished server.prompt_tokens_per_s \
    server.output_tokens_per_s server.running server.waiting server.kv_usage server.prefix_hit_rate server.preemptions \
    server.acceptance_rate server.tokens_per_step output_tokens_estimated workload offered_requests_per_s slo_met \
    goodput_requests_per_s goodput_tokens_per_s requests.delayed requests.held_back cached_share gpu.utilization \
    gpu.memory_used_gib gpu.watts gpu.joules_per_output_token";
const TIMES: [&str; 7] = [
    "ttft_ms",
    "ttft_from_schedule_ms",
    "latency_from_schedule_ms",
    "first_answer_ms",
    "tpot_ms",
    "chunk_gap_ms",
    "latency_ms",
];
const STATISTICS: [&str; 8] = [
    "count",
    "mean",
    "p50",
    "p90",
    "p95",
    "p99",
    "max",
    "too_few_for",
];

/// A row for each cell.
pub fn csv(run: &Run) -> String {
    let times = TIMES
        .iter()
        .flat_map(|time| STATISTICS.map(|statistic| format!("{time}.{statistic}")));
    let paths: Vec<String> = FIGURES.split(' ').map(str::to_owned).chain(times).collect();
    let row = |cell: &Cell| {
        let json = json!(cell);
        let figures = paths.iter().map(|path| {
            (
                path.replace('.', "_"),
                path.split('.')
                    .fold(&json, |value, name| &value[name])
                    .clone(),
            )
        });
        let rest = [
            ("model", json!(run.target.model)),
            ("engine", json!(run.target.engine)),
            ("simulated", json!(run.target.simulated)),
            ("prefix", json!(run.workload.prefix)),
            (
                "cache",
                json!(if cell.phase == Phase::Prefill {
                    "cold"
                } else {
                    &run.workload.cache
                }),
            ),
            (
                "agents",
                cell.agents
                    .iter()
                    .map(|agent| {
                        format!(
                            "{}: {} streams, {} tokens",
                            agent.name, agent.streams, agent.output_tokens
                        )
                    })
                    .collect(),
            ),
            (
                "failed_checks",
                cell.faults()
                    .map(|check| format!("{}: {}", check.name, check.detail))
                    .collect(),
            ),
            ("notes", json!(cell.notes)),
        ];
        figures
            .chain(rest.map(|(name, value)| (name.to_owned(), value)))
            .collect::<Vec<_>>()
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let head = row(&Cell::default())
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    for record in [head].into_iter().chain(run.cells.iter().map(|cell| {
        row(cell)
            .iter()
            .map(|(_, value)| field(value))
            .collect::<Vec<_>>()
    })) {
        writer
            .write_record(record)
            .expect("rows of one length can be written to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(field).collect::<Vec<_>>().join("; "),
        // A spreadsheet would take these for the start of a formula.
        Value::String(text) => match one_line(text, 10_000) {
            text if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            text => text,
        },
        other => other.to_string(),
    }
}
