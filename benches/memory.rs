//! The memory of loads and files that invite waste, and the time to redact a long text.

use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;
use tokenswarm_common::redact;

use crate::harness::{Run, Sim, file};
use crate::targets::against;
use crate::usage::watch;

pub(crate) fn run() -> bool {
    let folder = TempDir::new().unwrap();
    large_rows_behind_a_cap(&folder)
        & many_classes_on_many_replicas()
        & one_large_row(&folder)
        & redaction()
}

fn peak_mib(flags: &str) -> f64 {
    let run = Run::start(flags);
    let peak_mib = watch(&run.process).peak_mib;
    let run = run.finish();
    assert!(
        run.code != 2 || run.stderr.contains("a row has over"),
        "{}",
        run.stderr
    );
    println!(
        "{}",
        run.stderr
            .lines()
            .rfind(|line| line.contains("tok/s") || line.contains("error"))
            .unwrap_or_default()
    );
    peak_mib
}

fn large_rows_behind_a_cap(folder: &TempDir) -> bool {
    let sim = Sim::start("--prefill-ms-per-token 0 --prefill-ms-per-token-squared 0");
    let rows: String = (0..20)
        .map(|row| format!("{row} {}\n", "something ".repeat(40_000)))
        .collect();
    let rows = file(folder, "large.txt", rows);
    let flags = format!(
        "--url {} --dataset {rows} --max-tokens 20 --rate 100 --max-in-flight 4 --warmup 0 \
             --duration 20",
        sim.url
    );
    against(
        "400 kB rows at 100/s, 4 in flight",
        peak_mib(&flags),
        300.0,
        "MiB",
    )
}

fn many_classes_on_many_replicas() -> bool {
    let sims: Vec<_> = (0..64).map(|_| Sim::start("")).collect();
    let urls: Vec<_> = sims.iter().map(|sim| sim.url.as_str()).collect();
    let classes: Vec<_> = (0..32)
        .map(|class| json!({"name": format!("c{class}"), "prompt": 64, "output": 20}))
        .collect();
    let flags = format!(
        "--url {} --workload {} --rate 300 --warmup 0 --duration 30",
        urls.join(" --url "),
        json!(classes)
    );
    against("32 classes on 64 replicas", peak_mib(&flags), 200.0, "MiB")
}

fn one_large_row(folder: &TempDir) -> bool {
    const MIB: f64 = 15e6 / 1_048_576.0;
    let sim = Sim::start("--max-context 16000k --kv-capacity 16000k");
    let list = |item: &str| vec![item; 15_000_000 / (item.len() + 1)].join(",");
    let message = |bytes| json!({"role": "user", "content": "x".repeat(bytes)}).to_string();
    let mut are_met = true;
    for (what, row) in [
        (
            "text",
            json!({"prompt": "word ".repeat(3_000_000)}).to_string(),
        ),
        (
            "long messages",
            format!(r#"{{"messages":[{}]}}"#, list(&message(1000))),
        ),
        (
            "short messages",
            format!(r#"{{"messages":[{}]}}"#, list(&message(1))),
        ),
        (
            "empty objects",
            format!(r#"{{"prompt":"a","b":[{}]}}"#, list("{}")),
        ),
        (
            "ids",
            format!(
                r#"{{"input_length":9,"output_length":9,"hash_ids":[{}]}}"#,
                list("1")
            ),
        ),
    ] {
        let flags = format!(
            "--url {} --dataset {} --concurrency 1 --dry-run",
            sim.url,
            file(folder, "row.jsonl", row)
        );
        are_met &= against(
            &format!("a row of 15 MB of {what}"),
            peak_mib(&flags) / MIB,
            10.0,
            "x its size",
        );
    }
    are_met
}

fn redaction() -> bool {
    let mut are_met = true;
    for piece in [
        "a", "key ", "key\"", "key=[ ", "--key ", "key=\" ", "key=a'", "://a", "key:", "-",
        "bearer ", "key \n", " -u a", "key=\\\"", "ENV key",
    ] {
        let [short_s, long_s] = [20_000, 200_000].map(|bytes| {
            let text = piece.repeat(bytes / piece.len());
            let began = Instant::now();
            std::hint::black_box(redact::command(&text));
            began.elapsed().as_secs_f64()
        });
        are_met &= against(
            &format!("redacting ten times as much of {piece:?}, in {long_s:.2} s"),
            long_s / short_s,
            30.0,
            "x",
        );
    }
    are_met
}
