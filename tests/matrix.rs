//! The plan, the prompts and the figures.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn distinct(requests: &[Value], name: &str) -> usize {
    requests
        .iter()
        .map(|request| request[name].to_string())
        .collect::<BTreeSet<_>>()
        .len()
}

#[test]
fn a_dry_run_plans_the_published_grids_and_sends_no_load() {
    // How many of the eight concurrencies fit in each row.
    for (capacity, prefix, rows) in [
        (505_872, "unique", [6, 5, 4, 3, 2, 1]),
        (555_840, "unique", [6, 5, 4, 3, 3, 2]),
        (505_872, "shared", [7, 7, 7, 7, 7, 6]),
        (555_840, "shared", [8, 8, 7, 7, 7, 7]),
    ] {
        let sim = Sim::start(&format!("--max-context 262144 --kv-capacity {capacity}"));
        let run = sim
            .run(&format!("--dry-run --prefix {prefix}"))
            .exits(0)
            .says("Estimated time");
        let of = |phase: &'static str, context: u64| {
            run.cells()
                .iter()
                .filter(move |cell| cell["phase"] == phase && cell["context_tokens"] == context)
        };
        for (context, fitting) in [8, 16, 32, 64, 128, 251].into_iter().zip(rows) {
            let expected: Vec<_> = (0..8)
                .map(|level| {
                    if level < fitting {
                        "not_run"
                    } else {
                        "over_capacity"
                    }
                })
                .collect();
            assert_eq!(
                column(of("decode", context * 1024), "status"),
                expected,
                "{context}K at {capacity}, {prefix}"
            );
            assert_eq!(of("prefill", context * 1024).count(), 1);
        }
        let homeless: Vec<_> = [64, 128].into_iter().skip(rows[0] - 6).collect();
        assert_eq!(column(of("decode", 1024), "concurrency"), homeless);
        assert_eq!(column(of("prefill", 262_144), "status"), ["not_run"]);
        assert_eq!(sim.record()["most_open"], 0);
    }
}

#[test]
fn streams_split_evenly_over_agent_processes_and_every_token_is_counted() {
    let sim = Sim::start("--step-ms-per-stream 0.5");
    let (run, agents) = Run::with_agents(
        &format!(
            "--url {} {ONE_CELL} --concurrency 128 --requests 256 --max-tokens 20",
            sim.url
        ),
        3,
    );
    let run = run.finish().exits(0);
    let cell = run.cell();
    let load = sim.load();
    assert_eq!(column(rows(&cell["agents"]), "streams"), [43, 43, 42]);
    assert_eq!(
        (
            &sim.record()["most_open"],
            load.len(),
            distinct(&load, "connection")
        ),
        (&json!(128), 256, 128)
    );
    assert_eq!(number(&cell["output_tokens"]), sum(&load, "sent_tokens"));
    assert_eq!(
        sum(rows(&cell["agents"]), "output_tokens"),
        sum(&load, "sent_tokens")
    );
    assert_near(
        &cell["ttft_ms"]["p50"],
        median(
            load.iter()
                .map(|request| number(&request["first_token_ms"])),
        ),
        25.0,
    );
    assert_near(
        &cell["latency_ms"]["p50"],
        median(load.iter().map(|request| number(&request["last_token_ms"]))),
        25.0,
    );
    for mut agent in agents {
        assert_eq!(agent.wait(), 0);
    }
}

#[test]
fn two_thousand_streams_of_50_tokens_a_second_are_100_000_with_one_agent_or_four() {
    for agents in [1, 4] {
        let sim = Sim::at(
            "127.0.0.1:0",
            "--step-ms 500 --step-ms-per-k 0 --speculate 25 --running-limit 2000 --kv-capacity \
             9000000 --prefill-ms-per-token 0",
        );
        let run = sim.run(&format!(
            "--no-prefill --contexts 32 --prefix shared --concurrency 2000 --warmup 4 --duration \
             6 --local-agents {agents}"
        ));
        assert_eq!(sim.record()["most_open"], 2000);
        let speeds = sim.load().into_iter().map(|r| {
            (number(&r["sent_tokens"]) - 1.0) * 1000.0
                / (number(&r["last_token_ms"]) - number(&r["first_token_ms"]))
        });
        let sent = median(speeds) * 2000.0;
        if run.cell()["status"] != "client_limited" {
            assert_near(&run.cell()["output_tokens_per_s"], sent, sent / 4.0);
            assert_eq!(run.cell()["active_requests_mean"], 2000.0);
        }
    }
}

#[test]
fn prompts_have_the_size_asked_by_tokenizer_or_by_usage() {
    for (fault, endpoint, method) in [
        ("", "chat", "tokenizer"),
        ("--fault no-tokenize", "completions", "usage"),
    ] {
        let sim = Sim::start(&format!(
            "--max-context 32768 --prefill-ms-per-token 0.001 --prefill-ms-per-token-squared 0 \
             {fault}"
        ));
        let run = sim
            .run(&format!(
                "--contexts 100,2k --prefill-contexts 20k,32k,33k --concurrency 2 --requests 2 \
                 --max-tokens 17 --endpoint {endpoint}"
            ))
            .exits(0);
        assert_eq!(
            run.result["target"]["replicas"][0]["calibration_method"],
            method
        );
        assert_eq!(
            column(run.cells(), "status"),
            ["valid", "valid", "over_context", "valid", "valid"]
        );
        for (request, asked) in sim.load().iter().zip([100.0, 100.0, 2048.0, 2048.0]) {
            assert_near(&request["prompt_tokens"], asked, 4.0);
        }
        let record = sim.record();
        let prefills: Vec<_> = rows(&record["requests"])
            .iter()
            .filter(|request| number(&request["prompt_tokens"]) > 10_000.0)
            .collect();
        assert!(prefills.len() > 2 && prefills.iter().all(|request| request["cached_tokens"] == 0));
        assert_near(&prefills[0]["prompt_tokens"], 20_480.0, 4.0);
        assert_near(&prefills.last().unwrap()["prompt_tokens"], 32_760.0, 4.0);
        assert!(
            run.cells()[1]["notes"][0]
                .as_str()
                .unwrap()
                .contains("cut to 32,760")
        );
    }
}

#[test]
fn prefix_and_cache_do_what_they_say() {
    for (flags, prompts, cached) in [
        ("--prefix unique", 4, 496.0),
        ("--prefix shared", 1, 496.0),
        ("--cache cold", 12, 0.0),
        ("--cache cold --prefix 50%", 12, 256.0),
    ] {
        let sim = Sim::start("");
        sim.run(&format!(
            "{ONE_CELL} --concurrency 2,4 --requests 6 --max-tokens 17 --local-agents 2 {flags}"
        ))
        .exits(0);
        let load = sim.load();
        assert_eq!(
            (load.len(), distinct(&load, "prompt_hash")),
            (12, prompts),
            "{flags}"
        );
        for request in &load {
            assert_near(&request["cached_tokens"], cached, 16.0);
        }
    }
}

#[test]
fn no_cell_repeat_or_rerun_finds_anothers_prompts_in_the_cache() {
    // A strict server takes no cache_salt, so only the prompts' own text keeps them apart.
    let sim = Sim::start("--fault strict");
    for _ in 0..2 {
        sim.run(
            "--contexts 512 --concurrency 1,2 --requests 2 --max-tokens 17 --cache cold --repeat \
                          2 --seed 7",
        );
    }
    let record = sim.record();
    assert!(
        sim.load().len() == 16
            && rows(&record["requests"])
                .iter()
                .all(|request| request["cached_tokens"] == 0)
    );

    let warm = Sim::start("");
    for salt in ["", "--salt 1", "--salt 1"] {
        warm.run(&format!(
            "{ONE_CELL} --concurrency 1 --requests 1 --max-tokens 17 --repeat 2 {salt}"
        ))
        .exits(0);
    }
    assert_eq!(distinct(&warm.load(), "prompt_hash"), 4);
}

#[test]
fn a_timed_cell_counts_requests_that_never_finish() {
    let sim = Sim::start("");
    let run = sim
        .run(&format!("{ONE_CELL} --concurrency 8 --duration 5"))
        .exits(0);
    let cell = run.cell();
    let load = sim.load();
    let pace = median(load.iter().map(|r| {
        (number(&r["last_token_ms"]) - number(&r["first_token_ms"]))
            / (number(&r["sent_tokens"]) - 1.0)
    }));
    assert_eq!(
        cell["requests"],
        json!({
            "started": 8,
            "completed": 0,
            "failed": 0,
            "unfinished": 8,
            "reopened": 0,
            "delayed": 0,
            "held_back": 0,
            "unanswered": 0,
            "abandoned": 0,
            "given_up": 0,
        })
    );
    assert_eq!(
        (
            &cell["measured_s"],
            &cell["ttft_ms"]["count"],
            &cell["latency_ms"]
        ),
        (&json!(5.0), &json!(8), &Value::Null)
    );
    assert_near(&cell["output_tokens_per_s"], 8000.0 / pace, 16.0);
    assert_near(&cell["tpot_ms"]["p50"], pace, 5.0);
    assert!(
        number(&cell["output_tokens_per_s_ci95"]["low"]) <= number(&cell["output_tokens_per_s"])
    );
    assert_eq!((&cell["server"]["running"], sim.open()), (&json!(8.0), 0));
    assert!(rows(&cell["server_by_second"]).len() >= 3);
}

#[test]
fn with_the_capacity_unknown_a_row_ends_where_the_server_cannot_hold_it() {
    let sim = Sim::start("--fault html-gateway --running-limit 2");
    let run = sim
        .run(&format!(
            "{ONE_CELL} --concurrency 2,6,8 --max-tokens 20 --duration 3"
        ))
        .exits(0);
    assert_eq!(
        column(run.cells(), "status"),
        ["valid", "saturated", "over_capacity"]
    );
    assert_eq!(
        (
            &run.result["target"]["engine"],
            &run.result["target"]["kv_capacity_tokens"]
        ),
        (&json!("openai"), &Value::Null)
    );
}

#[test]
fn flags_override_what_was_found() {
    let sim = Sim::start("");
    let run = sim
        .run(
            "--dry-run --engine sglang --engine-version 9 --max-context 4k --kv-capacity 5000 \
             --contexts max,4k --concurrency 1,2 --no-prefill",
        )
        .exits(0);
    let target = &run.result["target"];
    assert_eq!(
        json!([
            target["engine"],
            target["version"],
            target["max_context_tokens"],
            target["kv_capacity_tokens"]
        ]),
        json!(["sglang", "9", 4096, 5000])
    );
    assert_eq!(
        column(run.cells(), "status"),
        ["not_run", "over_capacity", "over_context", "over_context"]
    );
    assert_eq!(
        run.cells()[1]["notes"][0],
        "Needs 2 x (2,560 + 512) = 6,144 tokens of KV cache, and the server has 5,000."
    );
}

#[test]
fn a_signal_stops_the_load_and_keeps_a_readable_result() {
    for (signal, code) in [
        (Signal::SIGINT, 130),
        (Signal::SIGTERM, 143),
        (Signal::SIGHUP, 129),
    ] {
        let sim = Sim::start("");
        // nohup may have left the hang-up ignored, and the run would then rightly keep it so.
        if signal == Signal::SIGHUP
            && std::fs::read_to_string("/proc/self/status").is_ok_and(|status| {
                status
                    .lines()
                    .any(|line| line.starts_with("SigIgn") && line.ends_with(['1', '3', '5', '7']))
            })
        {
            continue;
        }
        let run = Run::start(&format!(
            "--url {} --contexts 512 --concurrency 5 --duration 10m",
            sim.url
        ));
        sim.await_load(5);
        run.process.signal(signal);
        let run = run.finish().exits(code).says("--resume");
        assert_eq!(
            (column(run.cells(), "status"), &run.result["complete"]),
            (vec![json!("valid"), json!("not_run")], &json!(false))
        );
        assert!(run.prints("Incomplete: the run was interrupted"));
        sim.await_load(0);
    }
}

#[test]
fn a_run_resumes_on_a_server_that_is_too_slow_for_its_reference_load() {
    let address = free_address();
    let quick = Sim::at(&address, "--step-ms 10 --step-ms-per-k 0");
    let run = Run::start(&format!(
        "--url {address} {ONE_CELL} --concurrency 5 --warmup 1 --duration 10"
    ));
    quick.await_load(5);
    run.process.signal(Signal::SIGINT);
    let stopped = run.finish().exits(130);
    drop(quick);
    let _slow = Sim::at(&address, SLOW);
    let resumed = stopped.resume("");
    assert_eq!(resumed.result["stability"]["changed_at"], 1);
}

#[test]
fn the_demo_is_labelled_as_simulated() {
    let run = Run::of(command("demo")).finish().exits(0);
    assert!(
        run.stdout.starts_with("Speed test matrix (simulated)")
            && run.result["target"]["simulated"] == true
    );
    assert!(
        run.cells()
            .iter()
            .any(|cell| rows(&cell["agents"]).len() == 3)
    );
}

#[test]
fn a_server_with_two_slots_is_not_sent_the_higher_levels() {
    let sim = Sim::start("--running-limit 2");
    let run = sim.run("--no-prefill --contexts 256,512 --max-tokens 200 --warmup 1s --duration 2s");
    let levels = run
        .cells()
        .iter()
        .filter(|cell| cell["status"] != "over_capacity");
    assert_eq!(column(levels, "concurrency"), [1, 2, 4, 1, 2, 4]);
}
