//! What the program plans, sends and prints, held to the files in `tests/snapshots`.
//!
//! After a change that is meant, `INSTA_UPDATE=always cargo test snapshots` writes them again.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
const TRACE: &str = "time,input,output\n0,600,20\n0,300,20\n1,0,20\n2,900000,20\n4,450,30\n";
const PROMPTS: &str = r#"{"prompt": "Name three rivers.", "max_tokens": 20}
{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]}
"#;

/// Each kind of run, by the name of its snapshot.
const RUNS: [(&str, &str); 12] = [
    ("matrix", "run --concurrency 1,16,128"),
    (
        "matrix_of_a_small_model",
        "run --max-context 2048 --concurrency 1,4",
    ),
    (
        "matrix_cold",
        "run --contexts 8k,max --prefill-contexts 1k,300k --concurrency 2,64 --prefix 50% --cache \
         cold --repeat 2",
    ),
    (
        "matrix_of_requests",
        "run --contexts 1k --no-prefill --requests 5 --endpoint completions --temperature 0",
    ),
    (
        "mix",
        "run --workload coding-agent --max-context 16k --concurrency 2,8 --warmup 5s",
    ),
    (
        "rates",
        "run --rate 10,2 --arrival gamma:0.5 --workload rag --contexts 2k,300k --slo ttft.p95<2s \
         --max-in-flight 50",
    ),
    (
        "data_set",
        "run --dataset prompts.jsonl --concurrency 3 --duration 10s",
    ),
    (
        "data_set_at_a_rate",
        "run --dataset prompts.jsonl --rate 4 --requests 40 --endpoint completions",
    ),
    ("replay", "replay trace.csv --speed 2 --spread"),
    (
        "replay_of_a_slice",
        "replay trace.csv --from 1s --to 1m --repeat 2",
    ),
    (
        "search_by_rate",
        "search --slo ttft.p99<2s,tpot.p95<50ms --rate 2,50",
    ),
    (
        "search_by_concurrency",
        "search --slo tpot.p95<50ms --concurrency 4 --contexts 8k",
    ),
];

/// Without the fields that are null, empty or false.
fn filled(object: &Value) -> Value {
    let blanks = [Value::Null, json!([]), json!({}), json!(false)];
    let mut fields = object.as_object().unwrap().clone();
    fields.retain(|_, value| !blanks.contains(value));
    fields.into()
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values
        .into_iter()
        .map(|value| format!("{value}\n"))
        .collect()
}

#[test]
fn each_kind_of_run_is_planned_as_in_its_snapshot() {
    let sim = Sim::at("127.0.0.1:0", "");
    let desk = TempDir::new().unwrap();
    file(&desk, "trace.csv", TRACE);
    file(&desk, "prompts.jsonl", PROMPTS);
    for (name, words) in RUNS {
        let mut command = command(&format!("{words} --url {} --salt 1 --dry-run", sim.url));
        command.current_dir(desk.path());
        let run = Run::of(command).finish().exits(0);

        let mut plan = format!("{words}\n\n");
        for line in run.stderr.lines() {
            if line.starts_with("Plan:") || line.starts_with("Estimated time:") {
                plan += &format!("{line}\n");
            }
        }
        plan += &lines([filled(&run.result["workload"]), run.result["notes"].clone()]);
        plan += &lines(run.cells().iter().map(filled));
        insta::assert_snapshot!(format!("plan_{name}"), plan);
    }
}

#[test]
fn a_seed_and_a_salt_give_the_requests_in_their_snapshot() {
    let warm = "--contexts 700 --no-prefill --concurrency 2 --requests 2 --max-tokens 20 --seed \
         7 --salt 9";
    let extra_body = r#"{"min_tokens":null,"stream_options":{"continuous_usage_stats":null},"metadata":{"user":null}}"#;
    let mut requests = String::new();
    for flags in [
        "--session-header x-session".to_owned(),
        "--endpoint completions --prefix 50% --respect-eos".to_owned(),
        format!("--prefix shared --temperature 0.5 --extra-body {extra_body}"),
    ] {
        let sim = Sim::at("127.0.0.1:0", "");
        sim.run(&format!("{warm} {flags}"));
        let sent = |request: &Value| {
            json!([
                request["fields"],
                request["prompt_tokens"],
                request["session"]
            ])
            .to_string()
        };
        let mut sent: Vec<_> = sim.load().iter().map(sent).collect();
        sent.sort();
        requests += &format!("{flags}\n{}\n\n", sent.join("\n"));
    }
    insta::assert_snapshot!("requests", requests);
}

#[test]
fn stored_results_are_reported_as_in_their_snapshots() {
    let matrix = "format-1-matrix.json";
    let search = "format-1-search.json";
    let hardware = "--replicas 1 --gpus-per-replica 2 --gpu-price 2.5";
    for (name, words) in [
        ("matrix_table", format!("report {matrix}")),
        ("matrix_details", format!("report {matrix} --details")),
        ("search_table", format!("report {search}")),
        (
            "compare_of_three",
            format!("compare {matrix} {matrix} {matrix}"),
        ),
        ("help", "--help".into()),
        ("help_of_run", "run -h".into()),
        ("matrix_csv", format!("report {matrix} --format csv")),
        (
            "matrix_for_llm_inference_bench",
            format!("report {matrix} --format llm-inference-bench"),
        ),
        (
            "search_markdown",
            format!("report {search} --format markdown"),
        ),
        ("search_for_vllm", format!("report {search} --format vllm")),
        (
            "compare",
                        "compare format-2-matrix.json format-2-matrix.json --fail-on request_speed:-5%,chunk_gap.p90:+5%".into(),
        ),
        (
            "capacity_plan",
            format!("plan {search} --demand 400/s,90/s {hardware}"),
        ),
    ] {
        let mut command = command(&words);
        command.current_dir(STORED);
        let mut process = Process::start(command);
        assert_eq!(process.wait(), 0, "{words}: {}", process.stderr());
        if !words.contains("--format") {
            assert_fits_a_pipe(&process.stdout());
        }
        insta::assert_snapshot!(name, process.stdout());
    }
}

#[test]
fn files_are_described_and_predicted_from_as_in_their_snapshots() {
    let desk = TempDir::new().unwrap();
    file(&desk, "trace.csv", TRACE);
    file(&desk, "rows.csv", crate::predictions::table());
    for (name, words) in [
        ("inspect", "inspect trace.csv"),
        (
            "predict",
            "predict rows.csv --contexts 100 --max-tokens 500 --concurrency 600,40",
        ),
    ] {
        let output = command(words).current_dir(desk.path()).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_fits_a_pipe(&text);
        insta::assert_snapshot!(name, text);
    }
}
