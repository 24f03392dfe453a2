//! Our own stored format, and other tools'.

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

fn as_json(path: &str) -> Value {
    let (code, text, errors) = said(&format!("report {path} --format json"));
    assert_eq!(code, 0, "{errors}");
    serde_json::from_str(&text).unwrap()
}

#[test]
fn llm_inference_benchs_cells_are_put_through_our_checks() {
    let cell = |streams: u32, more: Value| {
        let mut cell = json!({"concurrency": streams, "context_tokens": 8192, "aggregate_tps": 100.0, "measurement_seconds": 30, "measurement_wall_seconds": 30,
            "client_output_tokens": 3000, "server_output_tokens": 3000, "input_seq_len_avg": 8100, "ttft_p50": 0.05, "ttft_p99": 0.06, "request_count": streams});
        more.as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| cell[name] = value.clone());
        cell
    };
    let results = [
        cell(1, json!({})),
        cell(2, json!({"server_output_tokens": 4000})),
        cell(3, json!({"input_seq_len_avg": 5299})),
        cell(4, json!({"measurement_seconds": 25.9})),
        cell(5, json!({"capacity_limited": true, "avg_running_reqs": 2})),
        cell(6, json!({"aggregate_tps": -3, "loop_detected": true})),
    ];
    let metadata = json!({
        "version": "0.7.6",
        "model": "m",
        "max_tokens": 1808,
        "max_total_tokens": 70_000,
        "context_lengths": [8192],
        "concurrency_levels": [1, 2, 3, 4, 5, 6, 7, 8],
    });
    let folder = TempDir::new().unwrap();
    let theirs = file(&folder, "b.json", json!({"metadata": metadata, "prefill": {"8192": {"ttft_seconds": 0.25, "tok_per_sec": 32000.0}}, "results": results}).to_string());
    let run = as_json(&theirs);
    assert_eq!(
        column(rows(&run["cells"]), "status"),
        [
            "valid",
            "valid",
            "suspect",
            "suspect",
            "suspect",
            "saturated",
            "failed",
            "not_run",
            "over_capacity"
        ]
    );
    assert_eq!(
        json!([
            run["cells"][0]["prompt_tokens_per_s"],
            run["cells"][1]["ttft_ms"]["p50"],
            run["workload"]["prefix"]
        ]),
        json!([32000.0, 50.0, "shared"])
    );
    assert!(
        check(&run["cells"][2], "token_count")
            .contains("the server counted 4,000 tokens, and the client 3,000")
    );
    assert!(
        said(&format!("report {theirs} --details"))
            .1
            .contains("llm-inference-bench 0.7.6")
    );
    let (code, _, errors) = said(&format!(
        "report {}",
        file(
            &folder,
            "c.json",
            r#"{"metadata": {}, "results": [{"concurrency": 1}]}"#
        )
    ));
    assert!(
        code == 2 && errors.contains("lacks its concurrency or aggregate_tps"),
        "{errors}"
    );
}

#[test]
fn exports_hold_the_same_figures_as_their_readers_need_them() {
    let run = Sim::start("")
        .run("--contexts 512 --concurrency 2 --requests 4 --max-tokens 20")
        .exits(0);
    let folder = TempDir::new().unwrap();
    let cell = run.cell();
    let export = |format| {
        said(&format!(
            "report {} --format {format}",
            run.directory.display()
        ))
        .1
    };

    let vllm: Value = serde_json::from_str(&export("vllm")).unwrap();
    assert_eq!(
        json!([
            vllm["max_concurrency"],
            vllm["request_rate"],
            vllm["model_id"],
            vllm["total_input_tokens"],
            vllm["total_output_tokens"]
        ]),
        json!([
            2,
            "inf",
            "sim-8b",
            number(&cell["prompt_tokens_mean"]) as u64 * 4,
            80
        ])
    );
    assert_eq!(
        [
            &vllm["output_throughput"],
            &vllm["median_tpot_ms"],
            &vllm["p99_itl_ms"]
        ],
        [
            &cell["output_tokens_per_s"],
            &cell["tpot_ms"]["p50"],
            &cell["chunk_gap_ms"]["p99"]
        ]
    );
    for (name, value) in vllm
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| name.ends_with("ms") || name.contains("tpot"))
    {
        assert!(number(value) > 0.0 || !name.contains("tpot"), "{name}");
    }

    let again = as_json(&file(&folder, "b.json", export("llm-inference-bench")));
    assert_eq!(
        json!([
            again["cells"][0]["prompt_tokens_per_s"],
            again["cells"][1]["output_tokens_per_s"],
            again["workload"]["prefix"],
            again["target"]["simulated"]
        ]),
        json!([
            run.cells()[0]["prompt_tokens_per_s"],
            cell["output_tokens_per_s"],
            "unique",
            true
        ])
    );

    let log = export("hlog");
    let tags: Vec<_> = IntervalLogIterator::new(log.as_bytes())
        .filter_map(|entry| {
            if let LogEntry::Interval(interval) = entry.unwrap() {
                Some(interval.tag()?.as_str())
            } else {
                None
            }
        })
        .collect();
    assert!(
        tags.contains(&"512_x_2.chunk_gap") && tags.contains(&"prefill_512.ttft"),
        "{tags:?}"
    );
}
