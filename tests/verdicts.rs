//! Each check both ways: the fault is caught, and the same run on a healthy server passes that
//! check and is valid.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

const TIMED: &str = "--concurrency 4 --warmup 1 --duration 5";
const COUNTED: &str = "--concurrency 4 --requests 8 --max-tokens 40";

#[track_caller]
fn caught(run: &Finished, status: &str, name: &str, words: &str) {
    let found = check(run.cell(), name);
    assert!(
        run.cell()["status"] == status && found.starts_with("fail") && found.contains(words),
        "{found}\n{}",
        run.stderr
    );
    assert_eq!(run.code, if status == "saturated" { 0 } else { 3 });
}

#[track_caller]
fn both_ways(
    modes: &str,
    fault: &str,
    flags: &str,
    (status, name, words): (&str, &str, &str),
) -> Value {
    let healthy = Sim::start(modes);
    let faulty = Sim::start(&format!("{modes} {fault}"));
    let [healthy, faulty] = [&healthy, &faulty]
        .map(|sim| Run::start(&format!("--url {} {ONE_CELL} {flags}", sim.url)))
        .map(Run::finish);
    assert!(
        healthy.cell()["status"] == "valid" && check(healthy.cell(), name).starts_with("pass"),
        "{}\n{}",
        check(healthy.cell(), name),
        healthy.stderr
    );
    caught(&faulty, status, name, words);
    faulty.cell().clone()
}

#[test]
fn short_prompts() {
    both_ways(
        "",
        "--fault short-prompts",
        TIMED,
        ("suspect", "prompt_size", "(64%)"),
    );
}

#[test]
fn short_output() {
    both_ways(
        "",
        "--fault short-output",
        COUNTED,
        ("suspect", "output_size", "20.0 tokens, for 40 asked"),
    );
}

#[test]
fn a_warm_cell_without_a_cache() {
    // Its streams turn over together, a few times only. With quick steps, one stall of the machine
    // at such a moment would make the cell `client_limited`.
    both_ways(
        "--step-ms 400 --prefill-ms-per-token 0.5",
        "--fault no-cache",
        "--concurrency 4 --warmup 1 --duration 8 --max-tokens 10",
        ("suspect", "cache", "--cache cold"),
    );
}

#[test]
fn without_prefill_in_the_window_a_missing_cache_costs_only_the_ttft() {
    let run = Sim::start("--fault no-cache")
        .run(&format!(
            "{ONE_CELL} --concurrency 4 --warmup 1 --duration 2"
        ))
        .exits(0);
    let withheld = column(rows(&run.cell()["withheld"]), "figure");
    assert_eq!(run.cell()["status"], "valid");
    assert!(withheld.contains(&"ttft_ms.p50".into()) && !withheld.contains(&"tpot_ms.p50".into()));
}

#[test]
fn a_queue_does_not_excuse_a_cache_that_is_off() {
    let run = Sim::start("--running-limit 2 --fault no-cache").run(&format!("{ONE_CELL} {TIMED}"));
    caught(&run, "suspect", "cache", "prefix cache on");
    assert!(check(run.cell(), "queue").starts_with("fail"));
    // Two prompts fit, in 80% of it, and each evicts the one that is needed next.
    let flags =
        format!("{ONE_CELL} --concurrency 6 --requests 12 --max-tokens 17 --kv-capacity none");
    caught(
        &Sim::start("--kv-capacity 1300").run(&flags),
        "saturated",
        "queue",
        "waiting",
    );
}

#[test]
fn a_cold_cell_that_was_cached() {
    both_ways(
        "",
        "--fault stale-cache",
        &format!("{COUNTED} --cache cold"),
        ("suspect", "cache", "faster than it is"),
    );
}

#[test]
fn streams_that_go_silent_while_the_server_generates() {
    let cell = both_ways(
        "",
        "--fault silent",
        TIMED,
        ("suspect", "token_count", "are missing"),
    );
    assert!(check(&cell, "stalls").contains("2 streams ended in silence"));
}

#[test]
fn silence_is_caught_without_metrics_too() {
    both_ways(
        "--fault hide-metrics",
        "--fault silent",
        TIMED,
        ("suspect", "stalls", "ended in silence"),
    );
}

#[test]
fn tokens_that_a_parser_withholds_are_fetched_by_their_ids() {
    let run = Sim::start("--fault withhold")
        .run(&format!("{ONE_CELL} {TIMED}"))
        .exits(0);
    assert!(
        run.cell()["attempts"] == 2
            && run.cell()["void_attempts"][0]
                .as_str()
                .unwrap()
                .contains("token ids")
    );
}

#[test]
fn a_server_that_stalls() {
    both_ways(
        "",
        "--fault stall",
        TIMED,
        ("suspect", "stalls", "were stalled"),
    );
}

#[test]
fn a_stall_that_others_prefill_explains_is_a_finding() {
    let run = Sim::start("--prefill-ms-per-token 3 --prefill-chunk 512")
        .run(&format!(
            "{ONE_CELL} --cache cold --concurrency 2 --requests 4 --max-tokens 30"
        ))
        .exits(0);
    assert!(
        run.cell()["notes"]
            .to_string()
            .contains("while others' prompts were prefilled"),
        "{}",
        run.cell()
    );
}

#[test]
fn a_server_that_counts_otherwise() {
    both_ways(
        "",
        "--fault miscount",
        COUNTED,
        ("suspect", "token_count", "and we 320"),
    );
}

#[test]
fn a_server_that_holds_fewer_than_we_sent() {
    both_ways(
        "",
        "--fault fewer-running",
        TIMED,
        ("suspect", "concurrency", "the server held 1"),
    );
}

#[test]
fn others_traffic() {
    both_ways(
        "",
        "--fault foreign-traffic",
        &format!("{TIMED} --idle-wait 1"),
        ("suspect", "other_traffic", "4 requests beyond our 4"),
    );
}

#[test]
fn a_gateway_that_keeps_generating_spoils_the_next_cell_unless_it_is_waited_for() {
    let flags = "--concurrency 2,4 --warmup 0 --duration 4";
    both_ways(
        "",
        "--fault keep-generating",
        &format!("{flags} --idle-wait 1"),
        ("suspect", "other_traffic", "--idle-wait"),
    );
    let run = Sim::start("--fault keep-generating")
        .run(&format!("{ONE_CELL} {flags} --max-tokens 200"))
        .exits(0);
    assert!(
        run.cells()[0]["notes"]
            .to_string()
            .contains("went on generating")
    );
}

#[test]
fn a_queue_is_saturation() {
    both_ways(
        "",
        "--running-limit 2",
        TIMED,
        ("saturated", "queue", "2.00 requests waiting"),
    );
}

#[test]
fn preemption_is_saturation() {
    both_ways(
        "",
        "--kv-capacity 2200",
        "--concurrency 4 --requests 4 --max-tokens 80 --kv-capacity none",
        ("saturated", "queue", "preempted"),
    );
}

#[test]
fn refusals_are_saturation() {
    both_ways(
        "",
        "--fault refuse",
        "--concurrency 4 --requests 8 --max-tokens 60",
        ("saturated", "queue", "refused 2 requests"),
    );
}

#[test]
fn a_429_is_a_quota_and_not_capacity() {
    let cell = both_ways(
        "",
        "--fault quota",
        COUNTED,
        (
            "saturated",
            "quota",
            "says nothing of the server's capacity",
        ),
    );
    assert!(cell["failures"][0]["cause"] == "quota" && !check(&cell, "queue").starts_with("fail"));
}

#[test]
fn an_error_inside_a_200() {
    let cell = both_ways(
        "",
        "--fault error-midstream",
        COUNTED,
        ("suspect", "failures", "the engine died"),
    );
    assert!(
        cell["requests"]["failed"] == 2
            && cell["latency_ms"]["count"] == 6
            && cell["ttft_ms"]["count"] == 6
    );
}

#[test]
fn a_loop_is_a_note_but_fails_the_cell_under_speculation() {
    both_ways(
        "--speculate 8",
        "--fault loop",
        "--concurrency 2 --requests 2 --max-tokens 300",
        ("suspect", "loops", "2 of 2"),
    );
    let run = Sim::start("--fault loop")
        .run(&format!(
            "{ONE_CELL} --concurrency 2 --requests 2 --max-tokens 160"
        ))
        .exits(0);
    assert!(
        run.cell()["notes"]
            .to_string()
            .contains("looped in 2 requests")
    );
}

#[test]
fn drift() {
    both_ways(
        "",
        "--fault drift",
        "--concurrency 4 --warmup 0 --duration 10",
        ("suspect", "steadiness", "the window began at"),
    );
}

#[test]
fn a_window_that_holds_only_the_decode_of_a_slow_cycle() {
    // 512 tokens are prefilled in 6.1 s and 80 decoded in 4 s, so whole requests run at 7.9 tok/s,
    // and not at 20.
    let sim = Sim::start("--prefill-ms-per-token 12");
    let run = sim.run(&format!(
        "{ONE_CELL} --cache cold --concurrency 1 --max-tokens 80 --warmup 6.5 --duration 5"
    ));
    caught(&run, "suspect", "steadiness", "the window held only a part");
    assert!(run.cell()["output_tokens_per_s"].is_null());
}

#[test]
fn a_proxy_that_buffers() {
    both_ways(
        "",
        "--fault buffer",
        COUNTED,
        ("suspect", "buffering", "proxy_buffering off"),
    );
}

#[test]
fn thinking_that_was_asked_to_be_off() {
    let flags =
        format!(r#"{COUNTED} --extra-body {{"chat_template_kwargs":{{"enable_thinking":false}}}}"#);
    both_ways(
        "--reasoning-tokens 10",
        "--fault think-anyway",
        &flags,
        ("suspect", "thinking", "25% of the output"),
    );
}

#[test]
fn running_out_of_files_is_the_clients_fault() {
    let sim = Sim::start("");
    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        &format!(
            "ulimit -n 64; exec {BINARY} run --url {} {ONE_CELL} --concurrency 4,100 --warmup 0 \
             --duration 2 \"$@\"",
            sim.url
        ),
        "sh",
    ]);
    let run = Run::of(limited).finish().says("may open only 64 files");
    assert_eq!(run.cells()[0]["status"], "valid");
    caught(
        &run,
        "client_limited",
        "client_resources",
        "Too many open files",
    );
}

#[test]
fn an_agent_raises_its_own_limit_on_files() {
    let sim = Sim::start("");
    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        &format!(
            "ulimit -Sn 64; exec {BINARY} run --url {} {ONE_CELL} --concurrency 100 --requests \
             100 --max-tokens 40 \"$@\"",
            sim.url
        ),
        "sh",
    ]);
    assert_eq!(
        Run::of(limited).finish().cell()["requests"]["completed"],
        100
    );
}

#[test]
fn a_starved_agent_is_right_or_flagged() {
    for (tokens, is_flagged) in [(17, false), (200, true)] {
        // With one chunk in a pause, the kernel's stamp makes up for it. With several, it can't.
        let sim = Sim::at(
            "127.0.0.1:0",
            &format!(
                "--step-ms {} --step-ms-per-k 0 --latency-ms 100",
                if is_flagged { 30 } else { 600 }
            ),
        );
        let (run, agents) = Run::with_agents(
            &format!(
                "--url {} {ONE_CELL} --concurrency 4 --requests 4 --max-tokens {tokens}",
                sim.url
            ),
            1,
        );
        sim.await_load(4);
        while sim.open() > 0 {
            for (signal, millis) in [(Signal::SIGSTOP, 200), (Signal::SIGCONT, 50)] {
                agents[0].signal(signal);
                std::thread::sleep(std::time::Duration::from_millis(millis));
            }
        }
        let run = run.finish();
        if is_flagged {
            caught(&run, "client_limited", "client_lag", "agent a read");
        } else {
            assert_near(
                &run.cell()["ttft_ms"]["p50"],
                median(
                    sim.load()
                        .iter()
                        .map(|request| number(&request["first_token_ms"])),
                ),
                25.0,
            );
            assert_near(
                &run.cell()["latency_ms"]["p50"],
                median(
                    sim.load()
                        .iter()
                        .map(|request| number(&request["last_token_ms"])),
                ),
                25.0,
            );
        }
    }
}

#[test]
fn hidden_or_mixed_metrics_cost_checks_and_not_the_run() {
    for (fault, words) in [
        ("hide-metrics", "no metrics"),
        ("html-gateway", "no metrics"),
        ("shuffled-metrics", "behind a balancer"),
    ] {
        let run = Sim::start(&format!("--fault {fault}"))
            .run(&format!("{ONE_CELL} {COUNTED}"))
            .exits(0);
        let found = check(run.cell(), "token_count");
        assert!(
            found.starts_with("not_measured") && found.contains(words),
            "{found}"
        );
        assert!(
            run.cell()["server"].is_null() && run.result["target"]["kv_capacity_tokens"].is_null()
        );
    }
}

#[test]
fn requests_that_are_never_answered() {
    both_ways(
        "",
        "--fault hang",
        TIMED,
        ("suspect", "hangs", "1 request had no token"),
    );
}

#[test]
fn a_loop_in_a_tool_call_is_caught_without_metrics() {
    both_ways(
        "--speculate 8 --tool-calls --fault hide-metrics",
        "--fault loop",
        "--concurrency 2 --requests 2 --max-tokens 300",
        ("suspect", "loops", "2 of 2"),
    );
}

#[test]
fn selftest_stops_below_the_limit_on_files_and_names_it() {
    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        &format!("ulimit -n 120; exec {BINARY} selftest --user-speed 10 --max-streams 200"),
    ]);
    let mut selftest = Process::start(limited);
    let code = selftest.wait();
    assert_fits_a_pipe(&selftest.stdout());
    let text = unwrapped(&selftest.stdout());
    let found: u32 = text
        .split(' ')
        .skip_while(|word| *word != "measures")
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        code == 0
            && (50..120).contains(&found)
            && text.contains("ran out of files")
            && text.contains("Open files: 120"),
        "{text}"
    );
}
