//! A small matrix over two agent processes, held against a real server's own counts and timings.
//!
//! `TOKENSWARM_TEST_URL=http://127.0.0.1:8080 cargo test --test e2e real_engine -- --ignored`, with
//! an idle llama.cpp (started with `--metrics`) or vLLM there.

use crate::harness::*;

#[test]
#[ignore = "needs a server at TOKENSWARM_TEST_URL"]
fn a_matrix_agrees_with_the_engines_own_account() {
    let url = tokenswarm_common::address::ServerUrl::parse(
        &std::env::var("TOKENSWARM_TEST_URL").expect("TOKENSWARM_TEST_URL"),
    )
    .unwrap()
    .base;
    let (run, _agents) = Run::with_agents(
        &format!("--url {url} --contexts 160,288 --concurrency 1,3 --requests 3 --max-tokens 32"),
        2,
    );
    let run = run.finish().exits(0);
    println!("{}", run.stdout);
    assert!(
        number(&run.result["target"]["kv_capacity_tokens"]) > 0.0
            && run.result["target"]["version"].is_string()
    );
    for cell in run.cells() {
        assert_eq!(cell["status"], "valid");
        assert_near(
            &cell["prompt_tokens_mean"],
            number(&cell["context_tokens"]),
            4.0,
        );
        assert!(check(cell, "cache").starts_with("pass"));
    }
    for cell in &run.cells()[2..] {
        assert!(
            check(cell, "token_count").starts_with("pass: the server counted 96 tokens, and we 96"),
            "{}",
            check(cell, "token_count")
        );
        assert_eq!(
            rows(&cell["agents"]).len() as f64,
            number(&cell["concurrency"]).min(2.0)
        );
    }

    // The server's sums of seconds are read around the measured requests alone: after the probes,
    // which are its first.
    let seconds = |names: [&str; 2]| {
        let page = get(&format!("{url}/metrics"));
        let lines = page
            .lines()
            .filter(|line| names.iter().any(|name| line.starts_with(name)));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let prefill = || {
        seconds([
            "llamacpp:prompt_seconds_total",
            "vllm:time_to_first_token_seconds_sum",
        ])
    };
    let decode = || {
        seconds([
            "llamacpp:tokens_predicted_seconds_total",
            "vllm:request_decode_time_seconds_sum",
        ])
    };
    let (run, _agents) = Run::with_agents(
        &format!(
            "--url {url} --no-prefill --contexts 400 --cache cold --concurrency 1 --requests 3 \
             --max-tokens 64"
        ),
        2,
    );
    run.process.await_line("[1/1]");
    let before = (prefill(), decode());
    let run = run.finish().exits(0);
    let ttft = (prefill() - before.0) * 1000.0 / 3.0;
    let between = (decode() - before.1) * 1000.0 / (3.0 * 63.0);
    println!(
        "TTFT {} ms, by the server {ttft}; between tokens {} ms, by the server {between}",
        run.cell()["ttft_ms"]["mean"],
        run.cell()["tpot_ms"]["mean"]
    );
    assert_near(&run.cell()["ttft_ms"]["mean"], ttft, ttft / 10.0 + 50.0);
    assert_near(&run.cell()["tpot_ms"]["mean"], between, between / 20.0);
}

#[test]
#[ignore = "needs a server at TOKENSWARM_TEST_URL"]
fn an_agents_sessions_are_cached_as_far_as_they_are_reusable() {
    let url = std::env::var("TOKENSWARM_TEST_URL").expect("TOKENSWARM_TEST_URL");
    let folder = tempfile::TempDir::new().unwrap();
    let row = |tokens: u32| {
        format!(
            "{}\n",
            serde_json::json!({"session_id": "a", "input_length": tokens, "output_length": 20})
        )
    };
    let path = file(
        &folder,
        "a.jsonl",
        [500, 80, 120, 60, 100].map(row).concat(),
    );
    let run = Run::start(&format!(
        "--url {url} --sessions {path} --concurrency 1 --requests 1"
    ))
    .finish()
    .exits(0);
    println!("{}", run.stdout);
    // The prompts are 500, 600, 740, 820 and 940 tokens, and all but 860 of them have been seen
    // before.
    assert_near(&run.cell()["prompt_tokens_mean"], 720.0, 7.2);
    assert_near(&run.cell()["reusable_share"], 0.76, 0.04);
    assert_near(
        &run.cell()["cached_share"],
        number(&run.cell()["reusable_share"]),
        0.03,
    );
}
