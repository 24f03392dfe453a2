//! llm-inference-bench's JSON. Its times are seconds, and its 0 means that a figure is missing.

use serde_json::{Map, Value, json};
use tokenswarm_common::result::{Cell, Phase, Run, Status, Summary};

/// Its speed for a cell without usable figures.
const FAILED: f64 = -4.0;

/// The first repeat of a speed matrix. A cell that can't be trusted is written as a failure, with the reason.
pub fn to_llm_inference_bench(run: &Run) -> Result<String, String> {
    let cells = |phase| {
        run.cells
            .iter()
            .filter(move |cell| cell.phase == phase && cell.workload.is_none() && cell.repeat == 0)
    };
    let results: Vec<_> = cells(Phase::Decode)
        .filter(|cell| cell.status.has_run())
        .collect();
    if results.is_empty() {
        return Err("that format needs a measured cell of the speed matrix".into());
    }
    let levels = |value: fn(&Cell) -> u32| {
        cells(Phase::Decode)
            .map(value)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let mut table = json!({});
    for cell in &results {
        table[cell.context_tokens.to_string()][cell.streams().to_string()] = cell
            .output_tokens_per_s
            .filter(|_| cell.status.is_trusted())
            .into();
    }
    let prefills = cells(Phase::Prefill)
        .filter(|cell| cell.status.is_trusted())
        .filter_map(|cell| Some((cell.context_tokens.to_string(), prefill(cell)?)));
    let mode = if run.workload.requests.is_some() {
        "request-count"
    } else {
        "duration"
    };
    let file = json!({
        "metadata": {
            "version": run.tool(),
            "engine": if matches!(run.target.engine.as_str(), "vllm" | "sglang") { &run.target.engine } else { "openai_proxy" },
            "model": run.target.model,
            "server": run.target.replicas.first().map_or("", |replica| &replica.url),
            "timestamp": run.finished_at.as_ref().or(run.started_at.as_ref()).map_or("", |time| time.trim_end_matches('Z')),
            "decode_mode": mode,
            "primary_decode_layer": "sustained_decode",
            "duration_per_test": run.workload.duration_s.unwrap_or(0.0),
            "request_count": run.workload.requests.unwrap_or(0),
            "prefill_mode": if cells(Phase::Prefill).next().is_some() { "standalone_cold" } else { "skipped" },
            "max_tokens": run.workload.max_tokens,
            "temperature": run.workload.sampling.get("temperature"),
            "ignore_eos": !run.workload.respect_eos,
            "max_total_tokens": run.target.kv_capacity_tokens.unwrap_or(0),
            "metrics_available": results.iter().any(|cell| cell.server.is_some()),
            "concurrency_levels": levels(Cell::streams),
            "context_lengths": levels(|cell| cell.context_tokens),
            "tokenswarm": {"prefix": run.workload.prefix, "cache": run.workload.cache, "simulated": run.target.simulated},
        },
        "prefill": prefills.collect::<Map<_, _>>(),
        "results": results.iter().map(|cell| result(cell, mode)).collect::<Value>(),
        "summary_table": table,
        "burst_results": [],
        "burst_summary_table": {},
        "methodology": {"sustained_decode": {"name": "Sustained Decode", "present": true, "notes": format!("Measured by {}, with {}.", run.tool(), crate::header::prompts(&run.workload))}},
    });
    Ok(format!("{file:#}\n"))
}

fn prefill(cell: &Cell) -> Option<Value> {
    let (ttft, speed) = (cell.ttft_ms.as_ref()?, cell.prompt_tokens_per_s?);
    let seconds = ttft.p50 / 1000.0;
    Some(json!({
        "ttft_seconds": seconds, "prefill_seconds": seconds, "client_ttft_seconds": seconds, "tok_per_sec": speed, "client_tok_per_sec": speed,
        "prompt_tokens": cell.prompt_tokens_mean.unwrap_or(0.0).round() as u64, "samples": ttft.count, "method": "client",
    }))
}

fn result(cell: &Cell, mode: &str) -> Value {
    let (requests, server) = (
        cell.requests.unwrap_or_default(),
        cell.server.clone().unwrap_or_default(),
    );
    let speed = cell
        .output_tokens_per_s
        .filter(|_| cell.status.is_trusted());
    let mut result = json!({
        "concurrency": cell.streams(),
        "context_tokens": cell.context_tokens,
        "benchmark_mode": mode,
        "aggregate_tps": speed.unwrap_or(FAILED),
        "aggregate_source": if cell.output_tokens_estimated.is_some() { "openai_stream_chunks_fallback" } else { "openai_continuous_usage" },
        "failure_reason": crate::notes::faults(cell).filter(|_| speed.is_none()).collect::<Vec<_>>().join(" "),
        "per_request_avg_tps": speed.unwrap_or(0.0) / f64::from(cell.streams()),
        "output_tps_per_user_p50": cell.request_tokens_per_s.unwrap_or(0.0),
        "measurement_seconds": cell.measured_s.unwrap_or(0.0),
        "measurement_wall_seconds": cell.measured_s.unwrap_or(0.0),
        "warmup_duration": cell.warmup_s.unwrap_or(0.0),
        "client_output_tokens": cell.output_tokens.unwrap_or(0),
        "total_tokens": cell.output_tokens.unwrap_or(0),
        "server_gen_throughput": server.output_tokens_per_s.unwrap_or(0.0),
        "input_seq_len_avg": cell.prompt_tokens_mean.unwrap_or(0.0),
        "request_count": requests.started,
        "completed_request_count": requests.completed,
        "num_errors": requests.failed,
        "avg_running_reqs": server.running.unwrap_or(0.0),
        "effective_concurrency": server.running.unwrap_or(0.0),
        "avg_queue_reqs": server.waiting.unwrap_or(0.0),
        "capacity_limited": cell.status == Status::Saturated,
    });
    for (metric, times) in [
        ("ttft", &cell.ttft_ms),
        ("inter_token_latency", &cell.tpot_ms),
        ("request_latency", &cell.latency_ms),
    ] {
        let Summary {
            mean,
            p50,
            p90,
            p99,
            ..
        } = times.clone().unwrap_or_default();
        for (name, millis) in [("avg", mean), ("p50", p50), ("p90", p90), ("p99", p99)] {
            result[format!("{metric}_{name}")] = (millis / 1000.0).into();
        }
    }
    result
}
