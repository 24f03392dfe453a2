//! Losing an agent, the coordinator or the server.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

const LONG_CELL: &str = "--no-prefill --contexts 512 --concurrency 4 --requests 4 --max-tokens 160";
const TWO_CELLS: &str =
    "--no-prefill --contexts 512 --concurrency 1,2 --requests 2 --max-tokens 60";

/// The lease is 4 s, and the promise 5 s. The rest allows for a machine that stalls.
const NOTICE: Duration = Duration::from_secs(7);

#[track_caller]
fn runs_again_without_b(run: Run, survivors: &[&str]) {
    let lost = Instant::now();
    run.process.await_line("lost agent b");
    assert!(lost.elapsed() < NOTICE);
    let run = run.finish().exits(0);
    let cell = run.cell();
    assert_eq!(
        json!([
            cell["attempts"],
            cell["void_attempts"],
            cell["output_tokens"]
        ]),
        json!([2, ["agent b was lost"], 4 * 160])
    );
    assert_eq!(column(rows(&cell["agents"]), "name"), survivors);
}

#[test]
fn a_killed_agent_voids_the_attempt_and_a_late_joiner_takes_part() {
    let sim = Sim::start("");
    let (run, agents) = Run::with_agents(&format!("--url {} {LONG_CELL}", sim.url), 2);
    sim.await_load(4);
    let late = agent(&run.address(), "--name late");
    late.await_line("joined as");
    agents[1].signal(Signal::SIGKILL);
    runs_again_without_b(run, &["a", "late"]);
}

#[test]
fn a_frozen_agent_is_noticed() {
    let sim = Sim::start("");
    let (run, agents) = Run::with_agents(&format!("--url {} {LONG_CELL}", sim.url), 2);
    sim.await_load(4);
    agents[1].signal(Signal::SIGSTOP);
    runs_again_without_b(run, &["a"]);
}

#[test]
fn a_cut_link_is_noticed_on_both_sides() {
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} {LONG_CELL} --listen 127.0.0.1:0 --expect-agents 2",
        sim.url
    ));
    let relay = Relay::to(&run.address());
    let agents = [
        agent(&run.address(), "--name a"),
        agent(&relay.address, "--name b"),
    ];
    sim.await_load(4);
    relay.cut();
    runs_again_without_b(run, &["a"]);
    agents[1].await_line("lost the coordinator: no word for 4 s");
}

#[test]
fn a_cell_is_tried_a_bounded_number_of_times() {
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} {LONG_CELL} --listen 127.0.0.1:0",
        sim.url
    ));
    for _ in 0..4 {
        let doomed = agent(&run.address(), "--name b");
        sim.await_load(4);
        wait_for("the long requests", || {
            (number(&sim.record()["long_requests"]) as usize == sim.load().len() + 4).then_some(())
        });
        drop(doomed);
        sim.await_load(0);
    }
    let run = run.finish().exits(3).says("lost in each of 4 attempts");
    assert!(run.cell()["status"] == "failed" && run.cell()["attempts"] == 4);
}

#[test]
fn with_no_agent_left_the_run_stops_with_what_it_has() {
    let sim = Sim::start("");
    let (run, agents) =
        Run::with_agents(&format!("--url {} {TWO_CELLS} --agent-wait 5", sim.url), 1);
    run.process.await_line("[2/2]");
    drop(agents);
    let run = run.finish().exits(1).says("too few agents are left");
    assert_eq!(column(run.cells(), "status"), ["valid", "not_run"]);
    assert_eq!(
        column(run.resume("--local-agents 1").exits(0).cells(), "status"),
        ["valid", "valid"]
    );
}

#[test]
fn load_never_outlives_its_coordinator() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let sim = Sim::start("");
        let (run, _agents) = Run::with_agents(
            &format!(
                "--url {} {ONE_CELL} --concurrency 4 --duration 10m",
                sim.url
            ),
            2,
        );
        wait_for("the long requests", || {
            (sim.record()["long_requests"] == 4).then_some(())
        });
        run.process.signal(signal);
        let lost = Instant::now();
        sim.await_load(0);
        assert!(lost.elapsed() < NOTICE);
    }
}

#[test]
fn after_a_kill_only_the_missing_cells_run_and_the_agents_rejoin() {
    let sim = Sim::start("");
    let address = free_address();
    let mut worker = agent(&address, "");
    let run = Run::start(&format!("--url {} {TWO_CELLS} --listen {address}", sim.url));
    run.process.await_line("[2/2]");

    let mut rival = Process::start(command(&format!(
        "run --resume {}",
        run.directory().display()
    )));
    assert!(rival.wait() == 2 && rival.stderr().contains("in use by another run"));

    run.process.signal(Signal::SIGKILL);
    let killed = run.finish();
    sim.await_load(0);
    let before = sim.load().len();
    killed
        .resume("--local-agents 1 --max-tokens 61")
        .exits(2)
        .says("--max-tokens was 60, and is 61");
    let resumed = killed.resume("").exits(0);
    assert_eq!(
        (&resumed.cells()[0], &resumed.result["complete"]),
        (&killed.cells()[0], &json!(true))
    );
    assert_eq!(
        (
            &resumed.cell()["output_tokens"],
            sim.load().len() - before,
            worker.wait()
        ),
        (&json!(120), 2, 0)
    );

    drop(sim);
    assert_eq!(killed.resume("").exits(0).stdout, resumed.stdout);
    killed
        .resume("--max-tokens 61")
        .exits(2)
        .says("--max-tokens was 60, and is 61");
}

#[test]
fn a_resumed_run_needs_the_same_server() {
    let address = free_address();
    let planned = Sim::at(&address, "").unfinished_run("");
    for (flags, words) in [
        ("--model other", "model was sim-8b, and is other"),
        ("--kv-capacity 400000", "KV capacity was 505872"),
    ] {
        let _other = Sim::at(&address, flags);
        assert_eq!(
            planned.resume("").exits(2).says(words).result,
            planned.result
        );
    }
}

#[test]
fn max_time_stops_the_run_with_a_result_that_can_be_resumed() {
    let run = Sim::start("")
        .run(&format!(
            "{ONE_CELL} --concurrency 1 --duration 10m --max-time 5"
        ))
        .exits(1)
        .says("--max-time of 5s ran out");
    assert_eq!(
        (&run.result["complete"], &run.cell()["status"]),
        (&json!(false), &json!("not_run"))
    );
}

#[test]
fn a_lost_server_fails_the_cell_and_the_run_goes_on_when_it_returns() {
    let address = free_address();
    let sim = Sim::at(&address, SLOW);
    let run = Run::start(&format!(
        "--url {address} {ONE_CELL} --concurrency 2,3 --warmup 0 --duration 4"
    ));
    wait_for("the long requests", || {
        (sim.record()["long_requests"] == 2).then_some(())
    });
    drop(sim);
    run.process.await_line("waiting up to 2m");
    let _again = Sim::at(&address, SLOW);
    let run = run
        .finish()
        .exits(3)
        .says("the server was lost during the cell");
    assert_eq!(column(run.cells(), "status"), ["failed", "valid"]);
    assert!(
        run.cells()[0]["output_tokens_per_s"].is_null()
            && run.cell()["notes"][0] == "The server restarted before this cell."
    );
    assert_eq!(column(run.resume("").exits(0).cells(), "attempts"), [2, 1]);
}

#[test]
fn a_server_that_stays_away_or_returns_changed_leaves_a_resumable_result() {
    for returns_as in [None, Some("--model other")] {
        let address = free_address();
        let sim = Sim::at(&address, SLOW);
        let run = Run::start(&format!("--url {address} {TWO_CELLS} --wait-ready 4"));
        wait_for("the long requests", || {
            (sim.record()["long_requests"] == 1).then_some(())
        });
        drop(sim);
        run.process.await_line("waiting up to 4s");
        let other = returns_as.map(|flags| Sim::at(&address, flags));
        let run = run.finish().exits(1).says(if other.is_some() {
            "the server changed during the run"
        } else {
            "can't reach"
        });
        assert_eq!(column(run.cells(), "status"), ["failed", "not_run"]);
        drop(other);
        let _back = Sim::at(&address, SLOW);
        assert_eq!(column(run.resume("").exits(0).cells(), "attempts"), [2, 1]);
    }
}

#[test]
fn a_full_disk_damages_no_finished_cell() {
    // A limit on the size of files, which the result outgrows after its first cell or two.
    let sim = Sim::start("");
    let mut limited = std::process::Command::new("sh");
    let flags = format!("{ONE_CELL} --concurrency 1,2,3,4,5 --requests 5 --max-tokens 17");
    limited.args([
        "-c",
        &format!(
            "trap '' XFSZ; ulimit -f 64; exec {BINARY} run --url {} {flags} \"$@\"",
            sim.url
        ),
        "sh",
    ]);
    let run = Run::of(limited).finish().exits(1).says("can't save to");
    assert_eq!(
        (&run.cells()[0]["status"], &run.cell()["status"]),
        (&json!("valid"), &json!("not_run"))
    );
    assert_eq!(run.resume("").exits(0).cells()[0], run.cells()[0]);
}

#[test]
fn a_frozen_server_is_a_lost_server() {
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} {ONE_CELL} --concurrency 2 --warmup 0 --duration 6 --wait-ready 1",
        sim.url
    ));
    wait_for("the long requests", || {
        (sim.record()["long_requests"] == 2).then_some(())
    });
    sim.process.signal(Signal::SIGSTOP);
    let run = run
        .finish()
        .exits(1)
        .says("the server was lost during the cell");
    assert_eq!(
        json!([run.cell()["status"], run.cell()["attempts"]]),
        json!(["failed", 1])
    );
}

#[test]
fn an_agent_with_a_wrong_key_stops_the_run_before_any_load_or_if_late_is_left_out() {
    let sim = Sim::start("--api-key right");
    let flags = format!(
        "--url {} {TWO_CELLS} --api-key right --listen 127.0.0.1:0",
        sim.url
    );
    let run = Run::start(&format!("{flags} --expect-agents 2"));
    let _agents = [
        agent(&run.address(), "--name a"),
        agent(&run.address(), "--name b --api-key stale"),
    ];
    run.finish()
        .exits(2)
        .says("agent b: ")
        .says("refused the key");
    assert!(sim.load().is_empty());

    let run = Run::start(&flags);
    let _first = agent(&run.address(), "--name b");
    run.process.await_line("[1/2]");
    let _late = agent(&run.address(), "--name a --api-key stale");
    let run = run.finish().exits(0).says("It gets no work");
    assert_eq!(column(rows(&run.cell()["agents"]), "name"), ["b"]);
}
