//! Accidents that must not become an answer, or cost a result.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const QUICK: &str = "--no-prefill --contexts 512 --concurrency 1 --requests 1 --max-tokens 17";
const SHORT: &str = r#"--workload {"prompt":64,"output":20}"#;

fn await_long_requests(sim: &Sim, count: f64) {
    wait_for("the long requests", || {
        (number(&sim.record()["long_requests"]) >= count).then_some(())
    });
}

#[test]
fn a_probe_whose_server_restarts_is_run_again() {
    let address = free_address();
    let sim = Sim::at(&address, SLOW);
    let run = Run::of(command(&format!(
        "search --url {address} {SHORT} --concurrency 8,8 --slo ttft.p50<5s --warmup 2 --duration 3"
    )));
    await_long_requests(&sim, 24.0);
    drop(sim);
    let _again = Sim::at(&address, SLOW);
    let run = run.finish().says("runs again");
    assert_eq!(
        json!([
            run.result["search"]["outcome"],
            run.result["search"]["best_concurrency"]
        ]),
        json!(["everything_passes", 8])
    );
}

#[test]
fn a_probe_whose_agent_pauses_is_run_again() {
    let sim = Sim::start("");
    let flags = format!(
        "--search --url {} {SHORT} --rate 10,10 --arrival constant --slo ttft.p90<1s \
             --warmup 2 --duration 4",
        sim.url
    );
    let (run, agents) = Run::with_agents(&flags, 1);
    await_long_requests(&sim, 25.0);
    agents[0].signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(2));
    agents[0].signal(Signal::SIGCONT);
    let run = run.finish().says("agent a was paused");
    assert_eq!(run.result["search"]["best_rate_per_s"], 10.0);
}

#[test]
fn an_agent_that_wakes_after_its_coordinator_has_died_sends_nothing() {
    let sim = Sim::start("");
    let (run, agents) = Run::with_agents(
        &format!("--url {} {SHORT} --rate 50 --duration 10m", sim.url),
        1,
    );
    await_long_requests(&sim, 10.0);
    agents[0].signal(Signal::SIGSTOP);
    drop(run);
    std::thread::sleep(Duration::from_millis(1500));
    let before = sim.record()["long_requests"].clone();
    agents[0].signal(Signal::SIGCONT);
    agents[0].await_line("lost the coordinator");
    sim.await_load(0);
    assert_eq!(sim.record()["long_requests"], before);
}

#[test]
fn rows_on_a_slow_link_leave_room_for_the_heartbeat() {
    let folder = TempDir::new().unwrap();
    let rows: String = (0..1000)
        .map(|row| format!("{row} {}\n", "word ".repeat(400)))
        .collect();
    let rows = file(&folder, "rows.txt", rows);
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} --dataset {rows} --max-tokens 17 --rate 2 --warmup 0 --duration 5 \
             --listen 127.0.0.1:0",
        sim.url
    ));
    let relay = Relay::to(&run.address());
    relay.slow_to(100_000);
    let _agent = agent(&relay.address, "");
    let run = run.finish();
    assert_eq!(
        json!([run.cell()["attempts"], run.result["complete"]]),
        json!([1, true])
    );
}

#[test]
fn a_run_whose_directory_was_replaced_leaves_the_new_one_alone() {
    let sim = Sim::start("");
    let old = Run::start(&format!(
        "--url {} {ONE_CELL} --concurrency 2 --warmup 0 --duration 10m",
        sim.url
    ));
    await_long_requests(&sim, 2.0);
    std::fs::remove_dir_all(old.directory()).unwrap();
    let (code, ..) = said(&format!(
        "run --url {} {QUICK} --dry-run --output {}",
        sim.url,
        old.directory().display()
    ));
    let new = read_result(&old.directory());
    assert!(code == 0 && new["cells"][0]["concurrency"] == 1);
    assert_eq!(
        old.finish().exits(1).says("was deleted or moved").result,
        new
    );
}

#[test]
fn a_resume_writes_the_reports_that_a_kill_left_out() {
    let run = Sim::start("").run(QUICK);
    let page = run.directory.join("report.html");
    let written = std::fs::read_to_string(&page).unwrap();
    std::fs::remove_file(&page).unwrap();
    run.resume("");
    assert_eq!(std::fs::read_to_string(page).unwrap(), written);
}

#[test]
fn a_stored_plan_passes_the_same_checks_as_flags() {
    let sim = Sim::start("");
    let matrix = sim.run(&format!("{QUICK} --dry-run"));
    let rate = sim.run("--rate 5 --dry-run");
    for (run, field, value) in [
        (&matrix, "concurrency", json!(0)),
        (&matrix, "concurrency", json!(4_000_000_000_u32)),
        (&matrix, "max_tokens", json!(0)),
        (&matrix, "context_tokens", json!(u32::MAX)),
        (&matrix, "attempts", json!(u32::MAX)),
        (&matrix, "phase", json!("rate")),
        (&rate, "rate_per_s", json!(1e-300)),
        (&rate, "rate_per_s", Value::Null),
    ] {
        let mut edited = run.result.clone();
        edited["cells"][0][field] = value;
        std::fs::write(run.directory.join("result.json"), edited.to_string()).unwrap();
        assert_eq!(
            run.resume("")
                .exits(2)
                .says("cell 1 of the result has")
                .result,
            edited
        );
    }
    assert!(sim.load().is_empty());
}

#[test]
fn a_body_too_deep_to_read_back_is_refused() {
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let sim = Sim::start("");
    sim.run(&format!("--dry-run --extra-body {}", nested(65)))
        .exits(2)
        .says("nested over 64 deep");
    let deepest = sim
        .run(&format!("--dry-run --extra-body {}", nested(64)))
        .exits(0);
    assert_eq!(
        said(&format!("report {}", deepest.directory.display())).0,
        0
    );
}

#[test]
fn a_signal_ends_a_run_whose_output_nobody_reads() {
    let sim = Sim::start("");
    let folder = TempDir::new().unwrap();
    let (_reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[b'x'; 16 << 10]).unwrap();
    // The report repeats this, and so overflows the pipe.
    let meta: String = (0..8)
        .map(|key| format!(" --meta k{key}={}", "x".repeat(9000)))
        .collect();
    let mut run = command(&format!(
        "run --url {} {QUICK} --output {} --details {meta}",
        sim.url,
        folder.path().display()
    ));
    let mut child = run.stdout(writer).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the reports", || {
        folder.path().join("report.html").exists().then_some(())
    });
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(
        wait_for("its end", || child.try_wait().unwrap()).code(),
        Some(143)
    );
    child.wait().unwrap();
}

#[test]
fn another_programs_bytes_in_a_log_are_skipped() {
    let run = Sim::start("").run(&format!("{QUICK} --log-result"));
    let folder = TempDir::new().unwrap();
    let log = file(
        &folder,
        "pod.log",
        [b"caf\xe9\n", run.stdout.as_bytes()].concat(),
    );
    assert_eq!(
        Run::of(command(&format!("unpack {log}")))
            .finish()
            .exits(0)
            .result,
        run.result
    );
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let sim = Sim::start("");
    let folder = TempDir::new().unwrap();
    let config = file(
        &folder,
        "run.toml",
        "[[workload]]\nprompt = 64\noutput = 20\nheader = [\"X-Tenant: CANARY\"]\n",
    );
    let page = format!("{}/none?tenant=CANARY-0123456789#CANARY", sim.url);
    let mistakes: [&[&str]; 8] = [
        &["--header", "Authorization Bearer CANARY:x"],
        &["--header", "CANARY=="],
        &["--header", "X-Key:", "CANARY"],
        &["--config", &config],
        &["--metrics-url", &page],
        &["--gpu-metrics-url", &page],
        &["--proxy", "http://proxy/?a=b@CANARY"],
        &["--concurrency", "sk-CANARY0123456789"],
    ];
    for mistake in mistakes {
        let mut run = command(&format!("run --url {} --dry-run", sim.url));
        run.args(mistake);
        let run = Run::of(run).finish();
        assert!(
            !run.stderr.is_empty() && !run.everything().to_uppercase().contains("CANARY"),
            "{mistake:?}: {}",
            run.everything()
        );
    }
}

#[test]
fn a_models_name_is_only_text_and_holds_no_key() {
    let address = free_address();
    let serving = |name: &str| {
        Sim::at(
            &address,
            &format!("--model {name}\x1b]0;title\x07-CANARY-key"),
        )
    };
    let planned = serving("one").unfinished_run("--api-key CANARY-key");
    let _other = serving("two");
    let refused = planned
        .resume("--api-key CANARY-key")
        .exits(2)
        .says("model was one");
    let all = refused.everything() + &planned.stderr + &planned.stdout;
    assert!(
        !all.contains("CANARY") && !all.contains('\x1b') && !all.contains("u001b"),
        "{all}"
    );
}
