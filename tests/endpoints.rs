//! Servers behind gateways and clouds' front doors, and their ways of answering.

use std::collections::BTreeSet;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;

const SMALL: &str = "--no-prefill --contexts 128 --concurrency 2 --requests 4 --max-tokens 20";

fn quick(flags: &str) -> Sim {
    Sim::at(
        "127.0.0.1:0",
        &format!("--step-ms 25 --step-ms-per-k 0 {flags}"),
    )
}

#[test]
fn a_clouds_whole_route_works_and_its_secret_is_given_again_on_a_resume() {
    let sim = quick("--fault cloud-route");
    let route = format!("{}/openai/deployments/sim-8b/chat/completions", sim.url);
    let url = format!("--url {route}?api-version=2024-10-21&api-key=CANARY-1");
    let planned = Run::start(&format!("{url} {SMALL} --dry-run"))
        .finish()
        .exits(0);
    planned.resume("").exits(2).says("Pass --url again");
    let run = planned.resume(&url).exits(0);
    assert_eq!(run.cell()["output_tokens"], 80);
    assert_eq!(
        run.result["target"]["replicas"][0]["url"],
        format!("{route}?api-version=2024-10-21&api-key=<redacted>")
    );
    assert!(!run.everything().contains("CANARY"));

    // The server echoes the query.
    let refused = Run::start(&format!("--url {}/other?key=CANARY-1 --model m", sim.url))
        .finish()
        .exits(2);
    assert!(
        refused.stderr.contains("key=<redacted> is forbidden"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_model_that_is_answered_needs_no_listing() {
    let sim = quick("--fault prefixed-model --max-context 4k");
    let run = sim.run(&format!("{SMALL} --model sim-8b")).exits(0);
    assert_eq!(run.result["target"]["max_context_tokens"], 4096);
    assert!(
        run.result["notes"]
            .to_string()
            .contains("lists only models/sim-8b")
    );
    sim.run("--model other --dry-run")
        .exits(2)
        .says("Choose from: models/sim-8b");
}

#[test]
fn a_field_that_is_refused_inside_a_200_is_dropped() {
    let run = quick("--fault strict-in-stream").run(SMALL).exits(0);
    assert_eq!(
        run.result["target"]["replicas"][0]["extensions"],
        json!(["include_usage"])
    );
    assert_eq!(run.cell()["output_tokens"], 80);
}

#[test]
fn no_request_asks_for_less_than_the_server_takes() {
    let sim = quick("--fault least-output,no-tokenize");
    let run = sim
        .run("--contexts 256 --concurrency 2 --requests 2 --max-tokens 20")
        .exits(0);
    assert_eq!(column(run.cells(), "max_tokens"), [16, 20]);
    assert_near(&run.cells()[0]["prompt_tokens_mean"], 256.0, 4.0);
    assert!(check(run.cell(), "cache").starts_with("pass"));

    let mix = r#"--workload {"prompt":64,"output":"2..24"} --concurrency 4 --requests 16"#;
    assert_eq!(sim.run(mix).exits(0).cell()["requests"]["completed"], 16);
    sim.run("--max-tokens 8")
        .exits(2)
        .says("no cap on output under 16");
}

#[test]
fn a_conversation_goes_on_after_a_reply_that_is_all_reasoning() {
    let mix = r#"--workload {"prompt":64,"output":20,"turns":3} --concurrency 2 --requests 2"#;
    for (flags, reasoning_share) in [
        ("--reasoning-tokens 30", 1.0),
        ("--reasoning-tokens 5 --reasoning-style parts", 0.25),
    ] {
        let run = quick(&format!("--fault no-empty-turns {flags}"))
            .run(mix)
            .exits(0);
        assert_eq!(run.cell()["requests"]["completed"], 6);
        assert_eq!(run.cell()["reasoning_share"], reasoning_share);
    }
}

#[test]
fn a_server_that_wants_a_client_certificate_gets_it_from_a_remote_agent() {
    let folder = TempDir::new().unwrap();
    let [server, server_key] = certificate(&folder, "server");
    let [client, client_key] = certificate(&folder, "client");
    let sim = quick(&format!(
        "--tls-cert {server} --tls-key {server_key} --tls-client-ca {client}"
    ));
    let flags = format!("--url {} --ca-cert {server} {SMALL}", sim.url);
    Run::start(&format!(
        "{flags} --client-cert {client} --client-key {server_key}"
    ))
    .finish()
    .exits(2)
    .says("doesn't fit");
    Run::start(&flags).finish().exits(2).says("--client-cert");

    let (run, _agent) = Run::with_agents(
        &format!("{flags} --client-cert {client} --client-key {client_key}"),
        1,
    );
    let run = run.finish().exits(0);
    assert_eq!(run.cell()["output_tokens"], 80);
    assert!(
        !run.everything().contains("PRIVATE KEY") && !run.everything().contains("kernel stamp")
    );
}

#[test]
fn a_proxy_must_pass_an_agents_allowed_targets() {
    let [server, proxy] = [free_address(), free_address()];
    let run = Run::start(&format!(
        "--url {server} --proxy me:CANARY@{proxy} --listen 127.0.0.1:0"
    ));
    let _agent = agent(&run.address(), &format!("--allow-target {server}"));
    let run = run
        .finish()
        .exits(2)
        .says(&format!("{proxy} is not allowed"));
    assert!(!run.everything().contains("CANARY"));
}

#[test]
fn each_class_and_each_row_goes_to_its_own_model() {
    let sim = quick("--adapters a,b,c");
    let asked_for = |model: &str| {
        column(&sim.load(), "fields")
            .iter()
            .filter(|fields| fields["model"] == model)
            .count()
    };
    let mix =
        r#"[{"model":["a","b"],"prompt":64,"output":20},{"model":"c","prompt":64,"output":30}]"#;
    let run = sim
        .run(&format!("--workload {mix} --concurrency 8 --requests 24"))
        .exits(0);
    let classes = rows(&run.cell()["classes"]);
    assert_eq!(column(classes, "name"), ["class 1", "c"]);
    assert!(asked_for("a") > 0 && asked_for("b") > 0);
    assert_eq!(
        classes[0]["requests"]["completed"],
        asked_for("a") + asked_for("b")
    );
    assert_eq!(classes[1]["requests"]["completed"], asked_for("c"));
    sim.run(r#"--workload {"model":"d","prompt":64,"output":20}"#)
        .exits(2)
        .says("the model \"d\"");

    let folder = TempDir::new().unwrap();
    let trace = file(
        &folder,
        "trace.csv",
        "time,isl,osl,lora\n0,64,20,b\n0.1,64,20,\n0.2,64,20,b",
    );
    let before = asked_for("b");
    let run = sim
        .run(&format!("--trace {trace} --column model=lora"))
        .exits(0);
    assert_eq!(
        column(rows(&run.cell()["classes"]), "name"),
        ["b", "the run's model"]
    );
    assert_eq!([asked_for("b") - before, asked_for("sim-8b")], [2, 1]);
}

#[test]
fn a_gateways_stored_replies_are_named_and_new_prompts_are_trusted() {
    for fault in ["reply-cache", "marked-reply-cache"] {
        let sim = Sim::at(
            "127.0.0.1:0",
            &format!("--step-ms 20 --fault html-gateway,{fault}"),
        );
        let warm = sim.run(SMALL).exits(3);
        assert!(check(warm.cell(), "reply_cache").starts_with("fail"));
        assert!(sim.load().iter().any(|request| request["replayed"] == true && request["fields"]["max_tokens"] == 20));
        if fault == "marked-reply-cache" {
            let cold = sim.run(&format!("{SMALL} --cache cold")).exits(0);
            assert!(check(cold.cell(), "reply_cache").starts_with("pass"));
        }
    }
}

#[test]
fn usage_is_read_in_other_spellings() {
    let apart = quick("--fault reasoning-apart,usage-at-end --reasoning-tokens 45");
    let run = apart
        .run("--no-prefill --contexts 128 --concurrency 1 --requests 2 --max-tokens 15")
        .exits(0);
    assert_eq!(run.cell()["output_tokens"], 120);
    assert_eq!(run.cell()["reasoning_share"], 0.75);

    let sim = quick("--fault other-usage-names,no-tokenize");
    sim.run(SMALL).exits(0);
    assert_near(&sim.load()[0]["prompt_tokens"], 128.0, 4.0);
}

#[test]
fn overload_is_the_servers_limit_and_no_quota_however_it_is_told() {
    for fault in ["shed", "overloaded-finish"] {
        let run = quick(&format!("--fault {fault}")).run(SMALL);
        assert_eq!(run.cell()["status"], "saturated");
        assert_eq!(column(rows(&run.cell()["failures"]), "cause"), ["refused"]);
        assert_eq!(
            check(run.cell(), "queue").contains("Retry-After: 7 s"),
            fault == "shed"
        );
    }
}

#[test]
fn a_files_conversation_quotes_the_models_replies_and_keeps_its_fields_in_order() {
    let sim = quick("");
    let folder = TempDir::new().unwrap();
    let row = r#"{"turns": ["Say \"one\".", "Now\ntwo."], "top_p": 0.5, "response_format": {"z": 1, "a": 2}}"#;
    let path = file(&folder, "bench.jsonl", row);
    let flags = r#"--concurrency 1 --requests 1 --max-tokens 20 --extra-body {"y":1,"b":2}"#;
    sim.run(&format!("--dataset {path} {flags}")).exits(0);
    let [first, second] = &sim.arrivals()[..] else {
        panic!("two turns")
    };
    assert_eq!(second["quoted_hash"], first["reply_hash"]);
    // The reply, three tokens of message, and the template's ten for two more messages.
    assert_eq!(
        number(&second["prompt_tokens"]),
        number(&first["prompt_tokens"]) + 33.0
    );
    let fields = second["fields"].to_string();
    assert!(
        fields.starts_with(r#"{"top_p":0.5,"response_format":{"z":1,"a":2},"#)
            && fields.ends_with(r#""y":1,"b":2}"#),
        "{fields}"
    );
}

#[test]
fn a_trace_of_small_blocks_shares_only_what_its_ids_share() {
    let sim = quick("");
    let folder = TempDir::new().unwrap();
    // Each has 20 blocks that all have, and then 20 of its own.
    let row = |number: u64| {
        let ids: Vec<_> = (0..20)
            .chain(100 * (number + 1)..100 * (number + 1) + 20)
            .collect();
        json!({"timestamp": number as f64 / 16.0, "input_length": 640, "output_length": 17, "hash_ids": ids}).to_string() + "\n"
    };
    let path = file(&folder, "trace.jsonl", (0..12).map(row).collect::<String>());
    let run = sim.run(&format!("--trace {path}")).exits(0);
    assert_eq!(run.cell()["rate_per_s"], 16.0);
    let load = sim.arrivals();
    assert_near(&load[0]["prompt_tokens"], 640.0, 20.0);
    let cached: BTreeSet<_> = load
        .iter()
        .map(|request| number(&request["cached_tokens"]) as u32)
        .collect();
    assert!((304..=336).contains(cached.last().unwrap()), "{cached:?}");
}
