//! Reads llm-inference-bench's JSON, of any version.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::result::{
    Activity, CacheMode, Cell, FORMAT_VERSION, LLM_INFERENCE_BENCH, Phase, Requests, Run,
    SHARED_PREFIX, Status, Summary, Target, Workload,
};
use tokenswarm_common::units::grouped;

use super::bench_checks::{self, Signs};
use super::values::{MOST_CELLS, list, positive, text, whole, withhold_scant_times};

/// None if the file isn't that tool's.
pub(super) fn read(file: &Value) -> Option<Result<Run, String>> {
    let meta = &file["metadata"];
    let has_its_fields =
        meta.is_object() && (file["results"].is_array() || meta["mode"].is_string());
    let is_ours = file.get("format_version").is_some();
    (has_its_fields && !is_ours).then(|| run(file))
}

fn capacity(meta: &Value) -> Option<u64> {
    positive(&meta["max_total_tokens"]).map(|tokens| tokens as u64)
}

fn run(file: &Value) -> Result<Run, String> {
    let meta = &file["metadata"];
    // Only a file that we exported has this.
    let ours = &meta["tokenswarm"];
    let mut notes = Vec::new();
    if !list(&file["burst_results"]).is_empty() {
        notes.push("The file's burst results are left out.".into());
    }
    Ok(Run {
        format_version: FORMAT_VERSION,
        complete: true,
        tool_version: text(&meta["version"], "")
            .trim_start_matches("tokenswarm ")
            .into(),
        imported_from: ours.is_null().then(|| LLM_INFERENCE_BENCH.into()),
        finished_at: meta["timestamp"].as_str().map(Into::into),
        target: Target {
            engine: text(&meta["engine"], "unknown"),
            model: text(&meta["model"], "unknown"),
            kv_capacity_tokens: capacity(meta),
            kv_capacity_source: capacity(meta).map(|_| "the file's max_total_tokens".into()),
            simulated: ours["simulated"] == true,
            ..Target::default()
        },
        workload: workload(meta),
        cells: cells(file)?,
        notes,
        ..Run::default()
    })
}

fn workload(meta: &Value) -> Workload {
    let ours = &meta["tokenswarm"];
    let mut workload = Workload {
        endpoint: Api::Chat.name().into(),
        prefix: text(&ours["prefix"], SHARED_PREFIX),
        cache: text(&ours["cache"], CacheMode::Warm.name()),
        requests: positive(&meta["request_count"]).map(|count| count as u64),
        max_tokens: whole(&meta["max_tokens"]),
        respect_eos: meta["ignore_eos"] == false,
        ..Workload::default()
    };
    if workload.requests.is_none() {
        workload.duration_s = positive(&meta["duration_per_test"]);
    }
    if meta["temperature"].is_number() {
        workload
            .sampling
            .insert("temperature".into(), meta["temperature"].clone());
    }
    workload
}

fn cells(file: &Value) -> Result<Vec<Cell>, String> {
    let meta = &file["metadata"];
    let mut cells = Vec::new();
    for (context, row) in file["prefill"].as_object().into_iter().flatten() {
        if let Ok(context) = context.parse() {
            cells.push(prefill(context, row));
        }
    }
    for (number, result) in (1..).zip(list(&file["results"])) {
        if positive(&result["concurrency"]).is_none() || !result["aggregate_tps"].is_number() {
            return Err(format!(
                "result {number} of this llm-inference-bench file lacks its concurrency or \
                 aggregate_tps"
            ));
        }
        cells.push(decode(result, meta));
    }
    let contexts = list(&meta["context_lengths"]);
    let levels = list(&meta["concurrency_levels"]);
    if cells.is_empty() || cells.len().max(contexts.len() * levels.len()) > MOST_CELLS {
        return Err(format!(
            "it is llm-inference-bench's, but holds no speed matrix of up to {} cells",
            grouped(MOST_CELLS as u64)
        ));
    }
    // It leaves out the cells that it didn't run, for whatever reason.
    for context in contexts.iter().map(whole) {
        for streams in levels.iter().map(whole) {
            let is_it = |cell: &Cell| {
                cell.phase == Phase::Decode
                    && cell.context_tokens == context
                    && cell.streams() == streams
            };
            if !cells.iter().any(is_it) {
                cells.push(skipped(context, streams, meta));
            }
        }
    }
    for cell in &mut cells {
        withhold_scant_times(cell);
    }
    cells.sort_by_key(|cell| (cell.phase, cell.context_tokens, cell.concurrency));
    Ok(cells)
}

fn planned(context_tokens: u32, streams: u32, meta: &Value) -> Cell {
    Cell {
        context_tokens,
        max_tokens: whole(&meta["max_tokens"]),
        concurrency: Some(streams),
        ..Cell::default()
    }
}

fn skipped(context: u32, streams: u32, meta: &Value) -> Cell {
    let mut cell = planned(context, streams, meta);
    let needed = u128::from(streams) * (u128::from(context) + u128::from(cell.max_tokens));
    if capacity(meta).is_some_and(|capacity| needed > capacity.into()) {
        cell.status = Status::OverCapacity;
    }
    cell
}

fn prefill(context_tokens: u32, row: &Value) -> Cell {
    let seconds = positive(&row["ttft_seconds"]);
    let count = whole(&row["samples"]).max(1).into();
    let mut cell = Cell {
        phase: Phase::Prefill,
        context_tokens,
        max_tokens: 1,
        concurrency: Some(1),
        measured_s: seconds,
        prompt_tokens_mean: positive(&row["prompt_tokens"]),
        prompt_tokens_per_s: positive(&row["tok_per_sec"]),
        ttft_ms: seconds.map(|seconds| Summary {
            count,
            p50: Some(seconds * 1000.0),
            ..Summary::default()
        }),
        ..Cell::default()
    };
    bench_checks::judge_prefill(&mut cell);
    cell
}

fn decode(result: &Value, meta: &Value) -> Cell {
    let get = |name: &str| positive(&result[name]);
    let mut cell = planned(
        whole(&result["context_tokens"]),
        whole(&result["concurrency"]),
        meta,
    );
    if get("aggregate_tps").is_none() {
        bench_checks::judge_without_speed(&mut cell, failure_reason(result));
        return cell;
    }
    let requests = requests(result);
    cell.measured_s = get("measurement_seconds").or(positive(&meta["duration_per_test"]));
    cell.warmup_s = get("warmup_duration");
    cell.prompt_tokens_mean = get("input_seq_len_avg");
    cell.output_tokens = get("client_output_tokens").map(|tokens| tokens as u64);
    cell.output_tokens_per_s = get("aggregate_tps");
    cell.request_tokens_per_s = get("output_tps_per_user_p50");
    cell.active_requests_mean = get("avg_running_reqs");
    cell.requests = result.get("request_count").map(|_| requests);
    cell.ttft_ms = times(result, "ttft", "ttft", requests.started);
    cell.tpot_ms = times(
        result,
        "inter_token_latency",
        "inter_token_latency_avg",
        requests.started,
    );
    cell.latency_ms = times(result, "request_latency", "latency", requests.completed);
    if let Some(source) = result["aggregate_source"].as_str()
        && source.ends_with("fallback")
    {
        cell.output_tokens_estimated = Some(format!("that tool's {source}"));
    }
    if cell.active_requests_mean.is_some() {
        cell.server = Some(Activity {
            output_tokens_per_s: get("server_gen_throughput"),
            running: cell.active_requests_mean,
            waiting: result["avg_queue_reqs"].as_f64(),
            ..Activity::default()
        });
    }

    let signs = Signs {
        client_tokens: get("client_output_tokens"),
        server_tokens: get("server_output_tokens"),
        window_s: get("measurement_wall_seconds"),
        errors: result.get("num_errors").map(|_| requests.failed),
        is_capacity_limited: result["capacity_limited"].as_bool(),
        queue_fraction: result["queue_fraction"].as_f64(),
    };
    bench_checks::judge_decode(&mut cell, &signs);
    cell
}

fn failure_reason(result: &Value) -> &str {
    match result["failure_reason"].as_str() {
        Some(reason) if !reason.is_empty() => reason,
        _ if result["loop_detected"] == true => "the output looped.",
        _ => "the file has no speed for it.",
    }
}

fn requests(result: &Value) -> Requests {
    let count = |name: &str| u64::from(whole(&result[name]));
    let started = match count("request_count") {
        0 => count("concurrency"),
        started => started,
    };
    let completed = count("completed_request_count");
    let failed = count("num_errors");
    Requests {
        started,
        completed,
        failed,
        unfinished: started.saturating_sub(completed + failed),
        ..Requests::default()
    }
}

/// It has one name in the result's own fields, and another in its samples of requests. Only
/// those give a p95 and the extremes.
fn times(result: &Value, metric: &str, in_samples: &str, count: u64) -> Option<Summary> {
    let mut samples: Vec<_> = list(&result["request_samples"])
        .iter()
        .filter_map(|sample| Some(positive(&sample[in_samples])? * 1000.0))
        .collect();
    samples.sort_by(f64::total_cmp);
    let get = |statistic: &str| Some(positive(&result[format!("{metric}_{statistic}")])? * 1000.0);
    let p95_rank = (samples.len() * 95).div_ceil(100);
    Some(Summary {
        count,
        mean: get("avg"),
        min: samples.first().copied(),
        p50: Some(get("p50")?),
        p90: get("p90"),
        p95: samples.get(p95_rank.saturating_sub(1)).copied(),
        p99: get("p99"),
        max: samples.last().copied(),
        ..Summary::default()
    })
}
