//! Results of other load generators. `tests/other_tools/README.md` says how the files were made.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/other_tools");

fn imported(path: &str) -> Value {
    let (code, output, errors) = said(&format!("report {path} --json"));
    assert_eq!(code, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}

#[test]
fn each_tools_figures_are_those_of_the_server_that_it_measured() {
    for name in ["vllm-bench-serve", "guidellm", "aiperf"] {
        let path = format!("{SAMPLES}/{name}.json");
        let run = imported(&path);
        let cell = rows(&run["cells"]).last().unwrap();
        assert_eq!(run["target"]["model"], "sim-8b");
        assert_eq!(
            [
                &cell["concurrency"],
                &cell["requests"]["completed"],
                &cell["output_tokens"]
            ],
            [4, 12, 384],
            "{name}"
        );
        // Steps of 20 ms, with four streams in each.
        assert_near(&cell["tpot_ms"]["p50"], 20.0, 0.5);
        assert_near(&cell["output_tokens_per_s"], 190.0, 10.0);
        assert_near(&cell["ttft_ms"]["p50"], 40.0, 20.0);
        if name != "vllm-bench-serve" {
            assert_near(&cell["latency_ms"]["p50"], 660.0, 30.0);
        }
        for format in ["table", "markdown", "html"] {
            assert!(
                said(&format!("report {path} --format {format}"))
                    .1
                    .contains("UNCHECKED")
            );
        }
        let (code, output, _) = said(&format!("compare {path} {path} --fail-on throughput:-50%"));
        assert!(
            code == 4 && output.contains("is unchecked") && output.contains("UNDECIDED"),
            "{output}"
        );
    }
}

#[test]
fn a_percentile_that_the_file_lacks_is_withheld() {
    let run = imported(&format!("{SAMPLES}/vllm-bench-serve.json"));
    assert_eq!(run["cells"][0]["rate_per_s"], 5.0);
    assert!(rows(&run["cells"][0]["withheld"]).contains(
        &json!({"figure": "ttft_ms.p90", "value": null, "reason": "the file doesn't have it."})
    ));
}

#[test]
fn an_early_bench_result_with_a_queue_is_saturated() {
    let folder = TempDir::new().unwrap();
    let result = |streams, share| {
        json!({
            "concurrency": streams,
            "context_tokens": 0,
            "aggregate_tps": 90,
            "queue_fraction": share,
        })
    };
    let early = json!({"metadata": {}, "results": [result(1, 0.0), result(8, 0.8)]});
    let run = imported(&file(&folder, "early.json", early.to_string()));
    assert_eq!(
        column(rows(&run["cells"]), "status"),
        ["valid", "saturated"]
    );
}
