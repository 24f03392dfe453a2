//! The report's formats and the result directory.

use std::path::Path;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::harness::*;

fn report(result: &Path, format: &str) -> (i32, String, String) {
    let mut process = Process::start(command(&format!(
        "report {} --format {format}",
        result.display()
    )));
    (process.wait(), process.stdout(), process.stderr())
}

#[test]
fn every_format_holds_the_figures_and_each_failed_check() {
    let sim = Sim::start("--fault short-output --kv-capacity 2000 --model =a|b<i>");
    let mut flags = command(&format!(
        "run --url {} --contexts 512 --concurrency 2,8 --requests 8 --max-tokens 40 \
         --local-agents 2 --temperature 0.7",
        sim.url
    ));
    flags.args([
        "--meta",
        "gpu=RTX 6000",
        "--meta",
        "commit=678ef",
        "--launch-command",
        "vllm serve m --api-key hunter2 --port 8000",
    ]);
    let run = Run::of(flags).finish().exits(3);
    let [table, markdown, csv, json] =
        ["table", "markdown", "csv", "json"].map(|format| report(&run.directory, format).1);

    assert_eq!(
        (&table, &markdown),
        (
            &run.stdout,
            &std::fs::read_to_string(run.directory.join("report.md")).unwrap()
        )
    );
    assert_fits_a_pipe(&table);
    assert_eq!(table.matches("replies had").count(), 1, "{table}");
    let table = unwrapped(&said(&format!("report {} --details", run.directory.display())).1);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&json).unwrap(),
        run.result
    );
    for text in [&table, &markdown, &csv, &json] {
        assert!(
            text.contains("replies had 20.0 tokens, for 40 asked. Look for a cap")
                && text.to_lowercase().contains("simulated"),
            "{text}"
        );
    }
    let speed = format!("{:.1}", number(&run.cells()[1]["output_tokens_per_s"]));
    for words in [
        "Hardware",
        "RTX 6000",
        "678ef",
        "temperature 0.7",
        "vllm serve m --api-key <redacted> --port 8000",
        "Prefill",
        &speed,
        "SUSPECT",
        "a private prompt for each stream, cached (warm)",
        "Over capacity",
        "8 x (512 + 40) = 4,416",
        "All measurements",
        "local-2: 1 / 80",
    ] {
        assert!(
            table.contains(words) && markdown.contains(words),
            "{words}\n{table}"
        );
    }
    assert!(
        markdown.contains("=a\\|b&lt;i\\>")
            && !markdown.contains("<i>")
            && csv.contains(",'=a|b<i>,")
    );
    assert_eq!(
        csv.lines()
            .map(|line| line.split(',').nth(6).unwrap())
            .collect::<Vec<_>>(),
        ["status", "valid", "suspect", "over_capacity"]
    );
}

#[test]
fn the_directory_keeps_the_histograms_and_the_settings_that_repeat_the_run() {
    let sim = Sim::start("");
    let first = sim
        .run(&format!(
            "{ONE_CELL} --concurrency 2 --requests 8 --max-tokens 20 --prefix 128 --top-p 0.9"
        ))
        .exits(0);
    let log = std::fs::read(
        first
            .directory
            .join(first.cell()["histograms"].as_str().unwrap()),
    )
    .unwrap();
    let tags = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => {
            Some((interval.tag()?.to_string(), interval.max() / 1000.0))
        }
        _ => None,
    });
    let (_, longest) = tags.into_iter().find(|(tag, _)| tag == "latency").unwrap();
    assert_near(&first.cell()["latency_ms"]["max"], longest, longest / 500.0);

    let again = Run::start(&format!(
        "--config {}",
        first.directory.join("settings.toml").display()
    ))
    .finish()
    .exits(0);
    assert_eq!(
        again.result["workload"]["asked"],
        first.result["workload"]["asked"]
    );
    assert_eq!(
        again.result["workload"]["sampling"],
        serde_json::json!({"top_p": 0.9})
    );
}

#[test]
fn what_is_no_result_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let deep = "[".repeat(100_000);
    for (text, words) in [
        ("{\"format_version\": 99}", "Upgrade"),
        (
            "{\"format_version\": 1, \"cells\": [",
            "not a tokenswarm result",
        ),
        (&deep, "not a tokenswarm result"),
    ] {
        std::fs::write(folder.path().join("result.json"), text).unwrap();
        let (code, _, message) = report(folder.path(), "table");
        assert!(
            code == 2 && message.contains(words) && message.contains("result.json"),
            "{message}"
        );
    }
}

#[test]
fn a_forgotten_fact_is_added_to_a_page_and_to_its_picture() {
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stored/format-1-matrix.json"
    );
    for format in ["html", "svg", "markdown"] {
        let (code, text, errors) = said(&format!(
            "report {stored} --meta gpu=<B300> --meta quantisation=fp8 --format {format}"
        ));
        assert!(
            code == 0 && text.contains("B300") && !text.contains("<B300>"),
            "{text}"
        );
        assert!(
            unwrapped(&errors).contains("Did you mean quantization?"),
            "{errors}"
        );
    }
}

#[test]
fn the_row_that_the_grid_adds_makes_no_headline() {
    let sim = Sim::start(
        "--step-ms 10 --max-context 16k --kv-capacity 20000 --prefill-ms-per-token 0.001",
    );
    let run = sim
        .run("--no-prefill --concurrency 1,12 --max-tokens 20 --requests 12")
        .exits(0);
    assert_eq!(run.cells()[0]["context_tokens"], 1024);
    assert!(
        run.prints("Best throughput") && !run.prints("(1K x 12)"),
        "{}",
        run.stdout
    );
}
