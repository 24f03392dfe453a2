//! Reads the JSON of `vllm bench serve`, which has an object for each run that was appended.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::result::{Run, Statistic};

use super::unchecked::{self, Benchmark, Source, Times};
use super::values::{positive, text, whole};

/// None if the objects aren't that tool's.
pub(super) fn read(objects: &[Value]) -> Option<Result<Run, String>> {
    let is_its =
        |object: &Value| object["output_throughput"].is_number() && object["completed"].is_number();
    let first = objects.first().filter(|_| objects.iter().all(is_its))?;
    if objects
        .iter()
        .any(|object| object["model_id"] != first["model_id"])
    {
        return Some(Err(
            "it holds results of vllm bench serve for several models; save each in a file \
             of its own"
                .into(),
        ));
    }
    let source = Source {
        tool: "vllm bench serve",
        version: String::new(),
        model: text(&first["model_id"], "unknown"),
        api: if text(&first["backend"], "").contains("chat") {
            Api::Chat
        } else {
            Api::Completions
        },
        is_complete: true,
    };
    let mut run = unchecked::run(source, objects.iter().map(benchmark).collect());
    if let Ok(run) = &mut run {
        run.target.simulated = first["tokenswarm_simulated"] == "true";
    }
    Some(run)
}

fn benchmark(object: &Value) -> Benchmark {
    let completed = whole(&object["completed"]);
    let mean = |total: &str| {
        positive(&object[total])
            .filter(|_| completed > 0)
            .map(|total| total / f64::from(completed))
    };
    let times = |metric: &str| {
        Times::by(|statistic| {
            let name = if statistic == Statistic::P50 {
                "median"
            } else {
                statistic.name()
            };
            positive(&object[format!("{name}_{metric}_ms")])
        })
    };
    let prompts = whole(&object["num_prompts"]);
    // Only a file that we exported has this.
    let status = object["tokenswarm_status"]
        .as_str()
        .filter(|status| !matches!(*status, "valid" | "saturated"));
    Benchmark {
        rate_per_s: positive(&object["request_rate"]),
        // Without a cap or a rate, it sends all at once.
        streams: positive(&object["max_concurrency"]).map_or(prompts, |cap| cap as u32),
        duration_s: positive(&object["duration"]),
        completed,
        failed: object
            .get("failed")
            .map_or(prompts.saturating_sub(completed), whole),
        unfinished: 0,
        prompt_tokens: mean("total_input_tokens"),
        output_tokens: mean("total_output_tokens"),
        output_tokens_per_s: positive(&object["output_throughput"]),
        requests_per_s: positive(&object["request_throughput"]),
        ttft: times("ttft"),
        tpot: times("tpot"),
        chunk_gap: times("itl"),
        latency: times("e2el"),
        doubt: status.map(|status| format!("the file calls it {status}.")),
    }
}
