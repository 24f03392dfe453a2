//! Agents' sessions, held against the simulator's record.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const QUICK: &str = "--step-ms 10 --step-ms-per-k 0";

/// Each request is known by its output's length.
fn request(t: f64, think: f64, input: u64, out: u64, first_id: u64) -> Value {
    json!({"t": t, "type": "n", "in": input, "out": out, "api_time": 0.5,
        "think_time": think, "hash_ids": Vec::from_iter(first_id..first_id + input / 64)})
}

/// The agent asks, two sub-agents run together, and it goes on twice. Then it compacts.
fn forking() -> Value {
    let sub_agent = |requests: [Value; 2]| {
        json!({"t": 3.0, "type": "subagent", "status": "completed", "duration_ms": 2300,
            "requests": requests})
    };
    let mut compacted = request(9.0, 0.0, 2100, 24, 900);
    compacted["hash_ids"] = Vec::from_iter((1..17).chain(900..916)).into();
    json!({"id": "a", "block_size": 64, "requests": [
    request(0.0, 0.0, 3000, 17, 1),
    sub_agent([request(0.0, 0.0, 1500, 60, 200), request(1.0, 0.3, 2222, 19, 200)]),
    sub_agent([request(0.0, 0.0, 1700, 61, 400), request(1.0, 0.6, 2000, 21, 400)]),
    request(3.4, 2.9, 4100, 22, 1),
    request(8.0, 100.0, 9000, 23, 1),
    compacted,
    ]})
}

fn by_output(sim: &Sim, tokens: u64) -> Value {
    sim.load()
        .into_iter()
        .rfind(|request| request["fields"]["max_tokens"] == tokens)
        .unwrap()
}

fn ended_s(request: &Value) -> f64 {
    number(&request["received_s"]) + number(&request["last_token_ms"]) / 1000.0
}

#[test]
fn a_session_is_played_in_its_order_with_its_pauses_lengths_and_sharing() {
    let folder = TempDir::new().unwrap();
    let path = file(
        &folder,
        "a.json",
        serde_json::to_string_pretty(&forking()).unwrap(),
    );
    let sim = Sim::at("127.0.0.1:0", QUICK);
    let run = sim
        .run(&format!(
            "--sessions {path} --concurrency 1 --requests 1 --max-think 1s --session-header \
             x-session"
        ))
        .exits(0);
    let [first, a1, a2, b1, b2, joined, later, compacted] =
        [17, 60, 19, 61, 21, 22, 23, 24].map(|tokens| by_output(&sim, tokens));

    let joins_at = ended_s(&a2).max(ended_s(&b2));
    for (request, after, pause_s, tokens) in [
        (&a1, ended_s(&first), 0.2, 1500.0),
        (&b1, ended_s(&first), 0.2, 1700.0),
        (&a2, ended_s(&a1), 0.3, 2222.0),
        (&b2, ended_s(&b1), 0.6, 2000.0),
        (&joined, joins_at, 0.4, 4100.0),
        (&later, ended_s(&joined), 1.0, 9000.0),
        (&compacted, ended_s(&later), 0.0, 2100.0),
    ] {
        let paused_s = number(&request["received_s"]) - after;
        assert!(
            (pause_s - 0.01..pause_s + 0.5).contains(&paused_s),
            "{paused_s} for {request}"
        );
        assert_near(&request["prompt_tokens"], tokens, tokens / 100.0);
    }
    assert_eq!(later["quoted_hash"], joined["reply_hash"]);
    assert_near(&later["cached_tokens"], 4100.0 + 22.0, 41.0);
    assert_near(&compacted["cached_tokens"], 1024.0, 24.0);
    assert!(
        first["session"] == later["session"]
            && a1["session"] != first["session"]
            && a1["session"] != b1["session"]
    );

    let cell = run.cell();
    let sent = sim.load();
    assert_near(
        &cell["cached_share"],
        sum(&sent, "cached_tokens") / sum(&sent, "prompt_tokens"),
        0.001,
    );
    assert_near(&cell["reusable_share"], number(&cell["cached_share"]), 0.01);
    assert_near(
        &cell["session_s"],
        ended_s(&compacted) - number(&first["received_s"]),
        0.5,
    );
    assert_eq!(
        column(rows(&cell["classes"]), "name"),
        ["first turns", "later turns", "sub-agents"]
    );
    assert!(
        run.prints("--max-think cuts 1 pause") && run.prints("sub-agents"),
        "{}",
        run.stdout
    );
}

#[test]
fn each_play_is_fresh_and_the_same_for_any_fleet_and_api() {
    let folder = TempDir::new().unwrap();
    file(&folder, "a.json", forking().to_string());
    file(
        &folder,
        "b.json",
        json!({"id": "b", "requests": [request(0.0, 0.0, 300_000, 17, 1)]}).to_string(),
    );
    let sent = |flags: &str| {
        let sim = Sim::at("127.0.0.1:0", QUICK);
        let run = sim
            .run(&format!(
                "--sessions {} --concurrency 3 --requests 3 --max-think 0 {flags}",
                folder.path().display()
            ))
            .exits(0);
        assert!(
            run.prints("1 of 2 sessions would outgrow"),
            "{}",
            run.stdout
        );
        let record = sim.record();
        let mut load: Vec<_> = rows(&record["requests"])
            .iter()
            .filter(|request| {
                number(&request["sent_tokens"]) > 16.0 && number(&request["prompt_tokens"]) > 1000.0
            })
            .cloned()
            .collect();
        load.sort_by_key(|request| request["sent_tokens"].as_u64());
        assert!(
            load[..3]
                .iter()
                .all(|first| number(&first["cached_tokens"]) <= 16.0)
        );
        load
    };

    let one = sent("--local-agents 1");
    assert_eq!(one.len(), 24);
    for other in [sent("--local-agents 3"), sent("--endpoint messages")] {
        assert_eq!(column(&other, "sent_tokens"), column(&one, "sent_tokens"));
        for (request, same) in other.iter().zip(&one) {
            assert_near(
                &request["prompt_tokens"],
                number(&same["prompt_tokens"]),
                20.0,
            );
        }
    }
}

#[test]
fn a_failure_releases_all_that_wait_on_it() {
    let folder = TempDir::new().unwrap();
    let path = file(&folder, "a.json", forking().to_string());
    let run = Sim::at("127.0.0.1:0", &format!("{QUICK} --fault cut"))
        .run(&format!(
            "--sessions {path} --concurrency 1 --requests 1 --max-think 0"
        ))
        .exits(3);
    assert_eq!(
        json!([
            run.cell()["requests"]["started"],
            run.cell()["requests"]["failed"]
        ]),
        json!([8, 2])
    );
}

/// 200 turns, from 1,000 tokens to about 11,000.
fn growing(folder: &TempDir) -> String {
    let row = |turn: u32| {
        let input = if turn == 0 { 1000 } else { 30 + turn % 2 };
        format!(
            "{}\n",
            json!({"session_id": "a", "input_length": input, "output_length": 20, "delay": 200})
        )
    };
    file(
        folder,
        "growing.jsonl",
        (0..200).map(row).collect::<String>(),
    )
}

#[test]
fn a_timed_cell_starts_at_mixed_ages_with_a_warm_cache_and_is_planned_in_sessions() {
    let folder = TempDir::new().unwrap();
    let sim = Sim::start("");
    let run = sim
        .run(&format!(
            "--sessions {} --concurrency 8 --warmup 1 --duration 6 --slo ttft.p50<2s",
            growing(&folder)
        ))
        .exits(0);
    let sent = sim.arrivals();
    assert_near(&run.cell()["prompt_tokens_mean"], 6000.0, 1500.0);
    assert!(sum(&sent[..8], "cached_tokens") > 0.8 * sum(&sent[..8], "prompt_tokens"));

    let (code, plan, errors) = said(&format!(
        "plan {} --demand 100sessions --replicas 1 --gpus-per-replica 2 --gpu-watts 500 \
         --utilization 100% --json",
        run.directory.display()
    ));
    assert_eq!(code, 0, "{errors}");
    let option = &serde_json::from_str::<Value>(&plan).unwrap()["options"][0];
    let per_gpu = number(&option["capacity_per_replica"]) / 2.0;
    assert!((2.0..=4.0).contains(&per_gpu), "{option}");
    assert_near(&option["sessions_per_gpu"], per_gpu, 1e-9);
    assert_near(&option["sessions_per_megawatt"], 2000.0 * per_gpu, 1e-6);
}

#[test]
fn hits_that_fall_short_are_put_down_to_eviction_or_routing() {
    let folder = TempDir::new().unwrap();
    let flags = format!(
        "--sessions {} --concurrency 6 --warmup 0 --duration 4",
        growing(&folder)
    );
    let run = Sim::start("--kv-capacity 20000").run(&flags);
    assert!(
        run.cell()["notes"]
            .to_string()
            .contains("likely cause is eviction"),
        "{}",
        run.cell()["notes"]
    );

    let sims = [Sim::start(""), Sim::start("")];
    let balancer = Relay::to(sims[0].address());
    balancer.add(sims[1].address());
    let path = file(&folder, "a.json", forking().to_string());
    let run = Run::start(&format!(
        "--url {} --sessions {path} --concurrency 1 --requests 2 --max-think 0 \
         --connection-max-age 10ms",
        balancer.address
    ))
    .finish();
    assert!(
        run.cell()["notes"]
            .to_string()
            .contains("likely cause is routing"),
        "{}",
        run.stderr
    );
}

#[test]
fn inspect_counts_sessions_and_no_recorded_text_is_saved() {
    let folder = TempDir::new().unwrap();
    let row = |turn: u32, role: &str| {
        format!(
            "{}\n",
            json!({
                "conversation_id": "a",
                "turn": turn,
                "role": role,
                "content": "PRIVATE!".repeat(50),
            })
        )
    };
    let path = file(
        &folder,
        "a.jsonl",
        [
            row(1, "user"),
            row(2, "assistant"),
            row(3, "user"),
            row(4, "assistant"),
        ]
        .concat(),
    );
    let summary: Value = serde_json::from_str(&said(&format!("inspect {path} --json")).1).unwrap();
    assert!(
        holds(
            &summary,
            &json!({"sessions": 1, "requests": 2, "input_tokens": 400, "reusable_share": 0.25})
        ),
        "{summary}"
    );

    let run = Sim::at("127.0.0.1:0", QUICK)
        .run(&format!(
            "--sessions {path} --concurrency 1 --requests 1 --save-requests"
        ))
        .exits(0);
    assert!(!run.everything().contains("PRIVATE"));
}

#[test]
fn flags_that_sessions_would_ignore_are_refused() {
    for (flags, words) in [
        ("--workload agent-sessions --rate 5", "Give --concurrency"),
        (
            "--workload agent-sessions --contexts 8k",
            "their own lengths",
        ),
        ("--max-think 5s", "needs --sessions"),
    ] {
        Run::start(&format!("--url {} {flags}", free_address()))
            .finish()
            .exits(2)
            .says(words);
    }
}
