//! The CPU time of each command that reads a result or a file, on a usual input and on one ten times as large.

use std::process::Stdio;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Sim, command, file, median, rows};
use crate::targets::against;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
/// Of a usual input.
const CELLS: usize = 60;
const RUNS: usize = 30;
const ROWS: usize = 20_000;
/// Starting a process hides what takes less.
const LEAST_S: f64 = 0.02;

fn cpu_s(words: &str) -> f64 {
    let spent = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    median((0..3).map(|_| {
        let before = spent();
        let status = command(words)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        assert!(status.success(), "{words}: {status}");
        spent() - before
    }))
}

/// A matrix of so many cells, from one that was measured.
fn grown(measured: &Value, cells: usize) -> Value {
    let own = rows(&measured["cells"]);
    let cell = |place: usize| {
        let mut cell = own[place % own.len()].clone();
        cell["context_tokens"] = json!(1024 * (1 + place / own.len()));
        cell
    };
    let mut run = measured.clone();
    run["cells"] = (0..cells).map(cell).collect();
    run
}

/// Each command's name and words.
fn commands(
    folder: &TempDir,
    measured: &Value,
    profile: &str,
    times: usize,
) -> Vec<(String, String)> {
    let result = file(
        folder,
        "result.json",
        grown(measured, times * CELLS).to_string(),
    );
    let mut all = Vec::from_iter(
        ["table", "markdown", "html", "svg", "csv", "json", "vllm"].map(|format| {
            (
                format!("report, {format}"),
                format!("report {result} --format {format}"),
            )
        }),
    );
    let night = |day: usize| {
        let mut run = measured.clone();
        run["started_at"] = json!(format!("{}-01-01T00:00:00Z", 2000 + day));
        file(folder, &format!("night-{day}.json"), run.to_string())
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut lines = |line: &dyn Fn(usize, u32, u32) -> String| {
        String::from_iter(
            (0..times * ROWS).map(|row| line(row, rng.u32(50..500), rng.u32(20..100)) + "\n"),
        )
    };
    let text = "The river ran past a mill. ".repeat(20);
    let files = [
        (
            "trace.csv",
            "time,input,output\n".to_owned()
                + &lines(&|row, input, output| format!("{},{input},{output}", row as f64 / 20.0)),
        ),
        (
            "mooncake.jsonl",
            lines(&|row, input, output| {
                json!({"timestamp": 50 * row, "input_length": 512 + input, "output_length": output, "hash_ids": [row % 7, 7 + row]}).to_string()
            }),
        ),
        (
            "sessions.jsonl",
            lines(&|row, input, output| {
                json!({"session_id": (row / 10).to_string(), "input_length": input, "output_length": output, "delay": 100}).to_string()
            }),
        ),
        (
            "chats.jsonl",
            lines(&|row, _, _| {
                json!({"messages": [{"role": "user", "content": format!("{row} {text}")}]})
                    .to_string()
            }),
        ),
        ("prompts.txt", lines(&|row, _, _| format!("{row} {text}"))),
    ];
    let paths = files
        .each_ref()
        .map(|(name, text)| file(folder, name, text));
    all.extend(
        files
            .iter()
            .zip(&paths)
            .map(|((name, _), path)| (format!("inspect, {name}"), format!("inspect {path}"))),
    );
    let hardware = "--replicas 1 --gpus-per-replica 1";
    let others = [
        ("report --slo", format!("report {result} --slo ttft.p50<9s")),
        (
            "compare",
            format!("compare {result} {result} --format html"),
        ),
        (
            "history",
            format!(
                "history {}",
                Vec::from_iter((0..times * RUNS).map(night)).join(" ")
            ),
        ),
        (
            "plan, a rate",
            format!(
                "plan {STORED}/format-1-search.json --demand {}/s {hardware}",
                400 * times
            ),
        ),
        (
            "plan, a trace",
            format!(
                "plan {profile} --demand {} --slo ttft.p95<2s {hardware}",
                paths[0]
            ),
        ),
        (
            "predict, a trace",
            format!("predict {profile} --trace {}", paths[0]),
        ),
    ];
    all.extend(others.map(|(name, words)| (name.into(), words)));
    all
}

pub(crate) fn run() -> bool {
    let sim = Sim::start("--step-ms 8");
    let matrix = sim
        .run("--no-prefill --contexts 1k --concurrency 1,2,4,8,16,32 --duration 5s")
        .exits(0);
    let profile = sim.run("--profile --contexts 2k --duration 2s").exits(0);
    let [usual, large] = [1, 10].map(|times| {
        let folder = TempDir::new().unwrap();
        let all = commands(
            &folder,
            &matrix.result,
            &profile.directory.to_string_lossy(),
            times,
        );
        Vec::from_iter(all.into_iter().map(|(name, words)| (name, cpu_s(&words))))
    });
    println!("| Command | Usual | Ten times as large |\n|---|--:|--:|");
    let mut worst: f64 = 0.0;
    for ((name, usual), (_, large)) in usual.into_iter().zip(large) {
        println!("| {name} | {usual:.2} s | {large:.2} s |");
        worst = worst.max(large / usual.max(LEAST_S));
    }
    against("time for ten times the input, at worst", worst, 12.0, "x")
}
