//! Every way that servers stream, and that connections end.

use serde_json::{Value, json};

use crate::harness::*;

const COUNTED: &str = "--concurrency 4 --requests 8 --max-tokens 20";

/// A healthy run whose tokens and times agree with the server's record.
#[track_caller]
fn agrees(sim: &Sim, flags: &str) -> Value {
    let run = sim.run(&format!("{ONE_CELL} {COUNTED} {flags}")).exits(0);
    let cell = run.cell();
    let load = sim.load();
    assert_eq!(
        (number(&cell["output_tokens"]), load.len(), &cell["status"]),
        (sum(&load, "sent_tokens"), 8, &json!("valid"))
    );
    for (ours, theirs) in [
        ("ttft_ms", "first_token_ms"),
        ("first_answer_ms", "first_answer_ms"),
        ("latency_ms", "last_token_ms"),
    ] {
        assert_near(
            &cell[ours]["p50"],
            median(load.iter().map(|request| number(&request[theirs]))),
            25.0,
        );
    }
    cell.clone()
}

#[test]
fn odd_framing_and_an_early_role_chunk_change_nothing() {
    let cell = agrees(
        &Sim::start("--fault odd-framing,role-early --latency-ms 500"),
        "",
    );
    assert!(number(&cell["ttft_ms"]["min"]) >= 500.0 && cell["chunk_gap_ms"]["count"] == 8 * 19);
}

#[test]
fn completions_and_tool_calls_are_timed_like_chat() {
    agrees(&Sim::start(""), "--endpoint completions");
    agrees(&Sim::start("--tool-calls"), "");
}

#[test]
fn reasoning_counts_as_output_in_each_style() {
    for style in ["reasoning", "reasoning-content", "think-tags"] {
        assert_eq!(
            agrees(
                &Sim::start(&format!("--reasoning-tokens 15 --reasoning-style {style}")),
                ""
            )["reasoning_share"],
            0.75
        );
    }
}

#[test]
fn several_tokens_in_a_chunk_are_counted_from_usage_wherever_it_comes() {
    for fault in ["", "--fault usage-at-end"] {
        let cell = agrees(&Sim::start(&format!("--speculate 4 {fault}")), "");
        assert!(
            cell["output_tokens_estimated"].is_null() && cell["chunk_gap_ms"]["count"] == 8 * 5
        );
    }
    let run = Sim::start("--speculate 4")
        .run(&format!(
            "{ONE_CELL} --concurrency 2 --warmup 1 --duration 3"
        ))
        .exits(0);
    assert_eq!(
        (
            &run.cell()["server"]["tokens_per_step"],
            &run.cell()["server"]["acceptance_rate"]
        ),
        (&json!(4.0), &json!(0.75))
    );
}

#[test]
fn without_usage_the_count_is_called_an_estimate() {
    let cell = agrees(&Sim::start("--fault no-usage"), "");
    assert!(
        cell["output_tokens_estimated"]
            .as_str()
            .unwrap()
            .contains("one token a chunk")
    );
    assert!(
        check(&cell, "prompt_size").starts_with("not_measured")
            && cell["prompt_tokens_mean"].is_null()
    );
}

#[test]
fn a_strict_server_gets_only_the_fields_that_it_takes() {
    let sim = Sim::start("--fault strict");
    agrees(&sim, "--temperature 0.5");
    let expected = json!({
        "model": "sim-8b",
        "stream": true,
        "max_tokens": 20,
        "temperature": 0.5,
        "stream_options": {"include_usage": true},
    });
    assert_eq!(sim.load()[0]["fields"], expected);
}

#[test]
fn the_length_is_forced_unless_the_model_may_stop() {
    for (flags, ignore_eos, min_tokens) in [
        ("", json!(true), json!(20)),
        ("--respect-eos", Value::Null, Value::Null),
    ] {
        let sim = Sim::start("");
        agrees(&sim, flags);
        assert_eq!(
            (
                &sim.load()[0]["fields"]["ignore_eos"],
                &sim.load()[0]["fields"]["min_tokens"]
            ),
            (&ignore_eos, &min_tokens)
        );
    }
}

#[test]
fn a_connection_that_dies_idle_is_reopened_once_and_counted() {
    assert_eq!(
        agrees(&Sim::start("--fault drop-reused"), "")["requests"]["reopened"],
        4
    );
    assert_eq!(
        agrees(&Sim::start("--fault close-connections"), "")["connect_ms"]["count"],
        8
    );
}

#[test]
fn streams_that_hang_ping_break_or_never_end_fail_by_cause() {
    for (fault, cause) in [
        ("hang", "first_token_timeout"),
        ("pings-only", "first_token_timeout"),
        ("cut", "cut"),
        ("endless-line", "malformed"),
    ] {
        let timeout = if cause == "malformed" { 60 } else { 2 };
        let run = Sim::start(&format!("--fault {fault}"))
            .run(&format!(
                "{ONE_CELL} --concurrency 1 --requests 4 --max-tokens 17 --timeout {timeout}"
            ))
            .exits(3);
        let cell = run.cell();
        assert_eq!(
            json!([
                cell["failures"][0]["cause"],
                cell["failures"][0]["count"],
                cell["ttft_ms"]["count"]
            ]),
            json!([cause, 1, 3]),
            "{fault}"
        );
    }
}

#[test]
fn a_stream_that_fails_at_once_does_not_spin() {
    let sim = Sim::start("--fault broken");
    let run = sim
        .run(&format!("{ONE_CELL} --concurrency 2 --duration 10m"))
        .exits(3)
        .says("HTTP 500: the engine is dead");
    assert!(run.cell()["status"] == "failed" && run.cell()["output_tokens_per_s"].is_null());
    assert!(number(&sim.record()["long_requests"]) < 100.0);
}

#[test]
fn a_handshake_is_shown_apart_and_is_in_no_ttft() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = certificate(&folder, "server");
    let sim = Sim::start(&format!(
        "--tls-cert {certificate} --tls-key {key} --fault slow-handshake,close-connections \
         --latency-ms 50"
    ));
    sim.run("").exits(2).says("--ca-cert");

    let cell = sim
        .run(&format!(
            "{ONE_CELL} --concurrency 1 --requests 5 --max-tokens 17 --ca-cert {certificate}"
        ))
        .exits(0)
        .cell()
        .clone();
    assert!(
        number(&cell["connect_ms"]["min"]) >= 200.0
            && (50.0..200.0).contains(&number(&cell["ttft_ms"]["min"])),
        "{cell}"
    );
    assert!(
        cell["output_tokens"] == 85 && !cell["notes"].to_string().contains("kernel stamp")
            || !cfg!(target_os = "linux")
    );

    let mut by_system_roots = command(&format!("run --url {} --dry-run", sim.url));
    by_system_roots.env("SSL_CERT_FILE", &certificate);
    Run::of(by_system_roots).finish().exits(0);
}
