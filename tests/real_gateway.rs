//! Through a real forward proxy, and through a real LiteLLM before a real engine:
//!
//! `TOKENSWARM_TEST_URL=http://127.0.0.1:8080 cargo test --test e2e real_gateway -- --ignored`, with
//! `tinyproxy` and `litellm` on the PATH, and an idle llama.cpp there.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;

const MATRIX: &str = "--contexts 96 --concurrency 1 --requests 2 --max-tokens 12";
const CONVERSATION: &str =
    r#"--workload {"prompt":64,"output":12,"turns":2,"follow-up":8} --concurrency 2 --requests 2"#;

fn start(program: &str, words: &[&str], address: &str) -> Process {
    let mut command = Command::new(program);
    // LiteLLM would otherwise download these.
    for table in [
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    ] {
        command.env(format!("LITELLM_LOCAL_{table}"), "True");
    }
    command
        .args(words)
        .env("DO_NOT_TRACK", "1")
        .env("HF_HUB_OFFLINE", "1")
        .env_remove("PYTHONDONTWRITEBYTECODE");
    let process = Process::start(command);
    wait_for(program, || std::net::TcpStream::connect(address).ok());
    process
}

#[test]
#[ignore = "needs tinyproxy"]
fn a_real_proxy_carries_probes_and_load_with_kernel_stamps() {
    let folder = TempDir::new().unwrap();
    let proxy = free_address();
    let (host, port) = proxy.split_once(':').unwrap();
    let config = file(
        &folder,
        "tinyproxy.conf",
        format!(
            "Listen {host}\nPort {port}\nTimeout 60\nLogLevel Connect\nBasicAuth me CANARY-1\n"
        ),
    );
    let tinyproxy = start("tinyproxy", &["-d", "-c", &config], &proxy);
    let [certificate, key] = certificate(&folder, "server");
    let tls = format!("--tls-cert {certificate} --tls-key {key}");
    for (flags, request_line) in [("", "POST http://"), (&tls[..], "CONNECT ")] {
        let sim = Sim::start(flags);
        let load = format!(
            "--ca-cert {certificate} {ONE_CELL} --concurrency 4 --requests 4 --max-tokens 40"
        );
        sim.run(&format!("{load} --proxy {proxy}"))
            .exits(2)
            .says("--proxy http://NAME:PASSWORD");
        let before = tinyproxy.stdout().matches(request_line).count();
        let run = sim
            .run(&format!("{load} --proxy me:CANARY-1@{proxy}"))
            .exits(0);
        assert_eq!(run.cell()["output_tokens"], 160);
        assert!(check(run.cell(), "token_count").starts_with("pass"));
        assert!(tinyproxy.stdout().matches(request_line).count() >= before + 8);
        assert!(!run.everything().contains("CANARY") && !run.everything().contains("kernel stamp"));
    }
}

#[test]
#[ignore = "needs litellm, and a server at TOKENSWARM_TEST_URL"]
fn litellm_is_measured_and_its_reply_cache_is_named() {
    let engine = std::env::var("TOKENSWARM_TEST_URL").expect("TOKENSWARM_TEST_URL");
    let folder = TempDir::new().unwrap();
    let upstream =
        json!({"model": "openai/model", "api_base": format!("{engine}/v1"), "api_key": "none"});
    let config = json!({
        "model_list": [{"model_name": "model", "litellm_params": upstream}],
        "litellm_settings": {"telemetry": false, "cache": true, "cache_params": {"type": "local"}},
        "general_settings": {"master_key": "sk-test-key"},
    });
    let config = file(&folder, "litellm.yaml", config.to_string());
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let _litellm = start(
        "litellm",
        &["--config", &config, "--host", host, "--port", port],
        &address,
    );
    let run = |flags: &str| {
        Run::start(&format!("--url {address} --api-key sk-test-key {flags}")).finish()
    };

    let cached = run(MATRIX).exits(3);
    assert_eq!(column(cached.cells(), "status"), ["valid", "suspect"]);
    assert!(check(cached.cell(), "reply_cache").starts_with("fail"));
    let uncached = run(&format!(
        r#"{MATRIX} --extra-body {{"cache":{{"no-cache":true}}}}"#
    ))
    .exits(0);
    assert_eq!(uncached.cell()["output_tokens"], 24);
    assert_eq!(
        run(CONVERSATION).exits(0).cell()["requests"]["completed"],
        4
    );
}
