//! Reads AIPerf's `profile_export_aiperf.json`.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::result::{Run, Statistic};

use super::unchecked::{self, Benchmark, Source, Times};
use super::values::{at, list, positive, text, whole};

/// None if the file isn't that tool's.
pub(super) fn read(file: &Value) -> Option<Result<Run, String>> {
    let config = file
        .get("input_config")
        .filter(|config| config["endpoint"].is_object())?;
    let source = Source {
        tool: "AIPerf",
        version: text(&file["aiperf_version"], ""),
        model: text(
            at(config, &["/models/items/0/name", "/endpoint/model_names/0"]),
            "unknown",
        ),
        api: if config["endpoint"]["type"] == "completions" {
            Api::Completions
        } else {
            Api::Chat
        },
        is_complete: file["was_cancelled"] != true,
    };
    let mut phases = list(&config["phases"]).iter();
    let load = phases
        .rfind(|phase| phase["kind"] != "warmup" && phase["name"] != "warmup")
        .unwrap_or(&config["loadgen"]);
    let mean = |metric: &str| positive(&file[metric]["avg"]);
    let times = |metric: &str| {
        let times = &file[metric];
        Times::by(|statistic| {
            let name = if statistic == Statistic::Mean {
                "avg"
            } else {
                statistic.name()
            };
            positive(&times[name]).filter(|_| times["unit"] == "ms")
        })
    };
    let benchmark = Benchmark {
        rate_per_s: positive(at(load, &["/rate", "/request_rate"])),
        streams: whole(&load["concurrency"]),
        duration_s: mean("benchmark_duration"),
        completed: whole(&file["request_count"]["avg"]),
        failed: whole(&file["error_request_count"]["avg"]),
        prompt_tokens: mean("input_sequence_length"),
        output_tokens: mean("output_sequence_length"),
        output_tokens_per_s: mean("output_token_throughput"),
        requests_per_s: mean("request_throughput"),
        ttft: times("time_to_first_token"),
        tpot: times("inter_token_latency"),
        chunk_gap: times("inter_chunk_latency"),
        latency: times("request_latency"),
        ..Benchmark::default()
    };
    Some(unchecked::run(source, vec![benchmark]))
}
