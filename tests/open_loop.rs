//! Rates, SLOs and the cap on requests in flight.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

const SMALL: &str = "--contexts 64 --max-tokens 17";

#[test]
fn arrivals_at_the_server_are_poisson_and_the_same_for_one_agent_or_five() {
    let arrivals = [1, 5].map(|agents| {
        let sim = Sim::start("");
        let run = sim
            .run(&format!(
                "{SMALL} --rate 20 --requests 200 --salt 1 --local-agents {agents}"
            ))
            .exits(0);
        assert_eq!(
            column(rows(&run.cell()["agents"]), "requests"),
            vec![json!(200 / agents); agents]
        );
        let times: Vec<f64> = sim
            .arrivals()
            .iter()
            .map(|request| number(&request["received_s"]))
            .collect();
        let mut gaps: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(f64::total_cmp);
        // Kolmogorov and Smirnov's test, at 0.1%.
        let distance = (0..)
            .zip(&gaps)
            .map(|(rank, gap)| (1.0 - (-20.0 * gap).exp() - f64::from(rank) / 199.0).abs())
            .fold(0.0, f64::max);
        assert!(
            gaps.len() == 199 && distance < 1.95 / 199f64.sqrt(),
            "{distance}"
        );
        times
    });
    let apart: Vec<f64> = arrivals[0]
        .iter()
        .zip(&arrivals[1])
        .map(|(one, five)| one - five)
        .collect();
    let offset = median(apart.iter().copied());
    assert!(median(apart.iter().map(|apart| (apart - offset).abs())) < 0.01);
}

#[test]
fn latency_from_the_schedule_shows_the_wait_behind_the_cap() {
    let sim = Sim::start("");
    let run = sim
        .run(&format!(
            "{SMALL} --rate 10 --arrival constant --max-in-flight 1 --requests 8 --local-agents 3"
        ))
        .exits(0);
    let cell = run.cell();
    let load = sim.arrivals();
    // With exactly 800 ms of service these are 3,250 and 5,700 ms. The server's record gives what
    // it really took.
    let waits: Vec<f64> = (0..)
        .zip(&load)
        .map(|(index, request)| {
            (number(&request["received_s"]) - number(&load[0]["received_s"])) * 1000.0
                + number(&request["last_token_ms"])
                - 100.0 * f64::from(index)
        })
        .collect();
    assert!(waits[7] >= 5500.0 && sim.record()["most_open"] == 1);
    assert_near(
        &cell["latency_from_schedule_ms"]["mean"],
        waits.iter().sum::<f64>() / 8.0,
        100.0,
    );
    assert_near(&cell["latency_from_schedule_ms"]["max"], waits[7], 100.0);
    assert_near(
        &cell["latency_ms"]["p50"],
        median(load.iter().map(|request| number(&request["last_token_ms"]))),
        25.0,
    );
    assert_eq!(
        json!([
            cell["status"],
            cell["requests"]["delayed"],
            cell["requests"]["completed"]
        ]),
        json!(["saturated", 7, 8])
    );
}

#[test]
fn a_growing_backlog_is_saturation_and_a_rate_that_holds_is_valid() {
    // Four at a time for 0.8 s each is 5 a second.
    for fault in ["", "--fault hide-metrics"] {
        let sim = Sim::start(&format!("--running-limit 4 {fault}"));
        let run = sim
            .run(&format!(
                "{SMALL} --rate 3,8 --arrival constant --duration 6 --warmup 2"
            ))
            .exits(0);
        assert_eq!(column(run.cells(), "status"), ["valid", "saturated"]);
        assert_eq!(column(run.cells(), "offered_requests_per_s"), [3.0, 8.0]);
        assert!(
            check(run.cell(), "backlog").starts_with("fail")
                && check(&run.cells()[0], "backlog").starts_with("pass")
        );
        assert!(
            number(&run.cell()["requests_per_s"]) <= 5.4 && run.cell()["requests"]["started"] == 48
        );
    }
}

#[test]
fn goodput_leaves_out_what_was_served_after_the_window() {
    // 8 a second are sent and all are in time, but the server does only 5.
    let flags =
        format!("{SMALL} --rate 8 --arrival constant --duration 5 --warmup 1 --slo ttft.p90<1m");
    // Behind that backlog no limit on waiting lasts, so the SLO isn't met.
    let run = Sim::start("--running-limit 4").run(&flags).exits(4);
    assert!(
        run.cell()["slo_attainment"] == 1.0 && number(&run.cell()["goodput_requests_per_s"]) <= 5.7
    );
    assert!(
        number(&run.cell()["goodput_tokens_per_s"]) <= 4.0 * 21.5,
        "{}",
        run.cell()
    );
}

#[test]
fn what_the_cap_holds_back_is_counted_and_misses() {
    let sim = Sim::start("");
    let run = sim
        .run(&format!(
            "{SMALL} --rate 10 --arrival constant --duration 3 --warmup 2 --max-in-flight 1 --slo \
             ttft.p50<500ms --save-requests"
        ))
        .exits(4);
    let requests = &run.cell()["requests"];
    assert!(
        number(&requests["held_back"]) >= 10.0
            && number(&requests["held_back"]) + number(&requests["started"]) == 30.0
    );
    assert_eq!(
        json!(
            run.records()
                .iter()
                .filter(|record| record["outcome"] == "held_back" && record["met_slo"] == false)
                .count()
        ),
        requests["held_back"]
    );
    assert!(
        sim.record()["most_open"] == 1
            && run.prints("held back")
            && run.cell()["status"] == "saturated"
    );
}

#[test]
fn requests_that_time_out_miss_the_slo() {
    let flags = |slo| format!("{SMALL} --rate 10 --requests 20 --timeout 3 --slo {slo}");
    let run = Sim::start("--fault hang")
        .run(&flags("ttft.p95<2s"))
        .exits(3);
    assert_eq!(
        json!([
            run.cell()["slo_attainment"],
            run.cell()["slo_met"],
            run.cell()["ttft_ms"]["count"]
        ]),
        json!([0.75, false, 15])
    );
    let run = Sim::start("--fault hang")
        .run(&flags("ttft.p70<2s,error_rate<30%"))
        .exits(0);
    assert_near(
        &run.cell()["goodput_requests_per_s"],
        15.0 / number(&run.cell()["measured_s"]),
        1e-9,
    );
}

#[test]
fn the_matrix_is_held_against_an_slo_too() {
    let run = Sim::start("")
        .run(&format!(
            "{ONE_CELL} --concurrency 2 --requests 4 --max-tokens 20 --slo \
             ttft.p50<5s,tpot.p95<20ms,latency.p99<1m"
        ))
        .exits(4);
    assert_eq!(
        (
            column(rows(&run.cell()["slo"]), "holds"),
            &run.cell()["slo_attainment"]
        ),
        (vec![json!(true), json!(false), json!(null)], &json!(0.0)),
        "four requests can miss a p95, and can't show a p99"
    );
    assert!(run.prints("0% MISSED"), "{}", run.stdout);
}

#[test]
fn each_record_can_be_found_in_the_servers_by_its_id() {
    let sim = Sim::start("");
    let run = sim
        .run(
            "--rate 20 --requests 20 --workload {\"prompt\":\"100..900\",\"output\":\"17..30\"} \
             --save-requests --local-agents 2",
        )
        .exits(0);
    let records = run.records();
    let load = sim.load();
    assert_eq!(
        (records.len(), number(&run.cell()["output_tokens"])),
        (20, sum(&load, "sent_tokens"))
    );
    let errors = records.iter().map(|record| {
        let theirs = load
            .iter()
            .find(|request| request["id"] == record["id"])
            .unwrap();
        assert_eq!(
            (&record["prompt_tokens"], &record["output_tokens"]),
            (&theirs["prompt_tokens"], &theirs["sent_tokens"])
        );
        (number(&record["ttft_ms"]) - number(&theirs["first_token_ms"])).abs()
    });
    assert!(median(errors) < 25.0);
}

#[test]
fn a_slow_handshake_delays_no_planned_request() {
    let sim = Sim::start("--fault slow-handshake,close-connections");
    let run = sim
        .run(&format!("{SMALL} --rate 10 --requests 30"))
        .exits(0);
    assert_near(
        &run.cell()["ttft_from_schedule_ms"]["p50"],
        number(&run.cell()["ttft_ms"]["p50"]),
        25.0,
    );
}

#[test]
fn an_agent_that_sends_late_is_client_limited() {
    let sim = Sim::start("");
    let (run, agents) = Run::with_agents(
        &format!(
            "--url {} {SMALL} --rate 20 --duration 5 --warmup 0",
            sim.url
        ),
        1,
    );
    wait_for("the load", || (!sim.load().is_empty()).then_some(()));
    agents[0].signal(Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    agents[0].signal(Signal::SIGCONT);
    assert_eq!(
        run.finish().exits(3).says("sent its requests").cell()["status"],
        "client_limited"
    );
}

#[test]
fn a_lost_agent_leaves_no_record_twice() {
    let sim = Sim::start("");
    let (run, mut agents) = Run::with_agents(
        &format!(
            "--url {} {SMALL} --rate 8 --requests 40 --save-requests",
            sim.url
        ),
        2,
    );
    wait_for("the load", || (sim.load().len() > 10).then_some(()));
    agents.pop();
    let run = run.finish().exits(0);
    let mut sessions: Vec<_> = run
        .records()
        .iter()
        .map(|record| number(&record["session"]) as u32)
        .collect();
    sessions.sort_unstable();
    assert_eq!(
        (sessions, &run.cell()["attempts"]),
        ((0..40).collect(), &json!(2))
    );
}

#[test]
fn a_heavy_overload_is_saturated_and_keeps_its_throughput() {
    // One at a time, at 20 tok/s, is about one request a second.
    let run = Sim::start("--running-limit 1")
        .run(&format!(
            "{SMALL} --rate 10 --warmup 3 --duration 4 --slo error_rate<1%"
        ))
        .exits(4);
    assert_eq!(
        json!([
            run.cell()["status"],
            run.cell()["slo_attainment"],
            run.cell()["slo"][0]["requests_met"]
        ]),
        json!(["saturated", 0.0, 0])
    );
    assert_near(&run.cell()["output_tokens_per_s"], 21.0, 4.0);
}

#[test]
fn a_request_that_has_missed_one_limit_is_still_followed_to_its_end() {
    let mix = "[{\"prompt\":64,\"output\":17,\"weight\":3},{\"prompt\":64,\"output\":140}]";
    let run = Sim::start("")
        .run(&format!(
            "--workload {mix} --rate 8 --warmup 5 --duration 3 --slo latency.p40<3s,latency.p99<6s"
        ))
        .exits(4);
    let cell = run.cell();
    let short = number(&run.cell()["classes"][0]["requests"]["completed"]);
    assert_eq!(
        json!([
            cell["requests"]["unfinished"],
            cell["slo"][1]["requests_missed"]
        ]),
        json!([0, cell["classes"][1]["requests"]["completed"]])
    );
    assert!(number(&cell["latency_ms"]["max"]) >= 139.0 * 49.0);
    let long = number(&cell["classes"][1]["requests"]["completed"]);
    let good_share = short * 17.0 / (short * 17.0 + long * 140.0);
    assert_near(
        &cell["goodput_tokens_per_s"],
        good_share * number(&cell["output_tokens_per_s"]),
        1e-9,
    );
}

#[test]
fn requests_that_hang_are_errors_and_no_saturation() {
    let run = Sim::start("--fault hang")
        .run(&format!(
            "{SMALL} --rate 8 --warmup 0 --duration 5 --slo error_rate<1%"
        ))
        .exits(3);
    assert!(check(run.cell(), "hangs").starts_with("fail") && run.cell()["slo_met"] == false);
}
