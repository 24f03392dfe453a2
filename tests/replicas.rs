//! Several replicas, and balancers.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::*;

const COUNTED: &str = "--no-prefill --contexts 512 --concurrency 4 --requests 8 --max-tokens 20";

#[test]
fn streams_spread_evenly_stay_warm_and_a_slow_replica_shows() {
    let fast = Sim::start("");
    let slow = Sim::at("127.0.0.1:0", "--step-ms 150");
    let run = fast
        .run(&format!(
            "--url {} {COUNTED} --local-agents 2 --session-header x-session",
            slow.url
        ))
        .exits(0);
    for sim in [&fast, &slow] {
        let load = sim.load();
        let share = rows(&run.cell()["replicas"])
            .iter()
            .find(|share| share["name"] == sim.url)
            .unwrap();
        assert_eq!(
            (&share["streams"], number(&share["output_tokens"])),
            (&json!(2), sum(&load, "sent_tokens"))
        );
        assert!(load.len() == 4 && load.iter().all(|request| request["cached_tokens"] == 496));
        let streams: BTreeSet<_> = load
            .iter()
            .map(|request| {
                (
                    request["session"].as_str().unwrap(),
                    request["prompt_hash"].as_u64(),
                )
            })
            .collect();
        assert_eq!(
            streams
                .iter()
                .map(|stream| stream.0)
                .collect::<BTreeSet<_>>()
                .len(),
            2
        );
        assert_eq!(streams.len(), 2);
    }
    assert!(
        run.prints(&format!(
            "Worker {} is slower than its load explains",
            slow.address()
        )) && !run.prints("Agent local-1 stands"),
        "{}",
        run.stdout
    );
    assert_eq!(run.result["target"]["kv_capacity_tokens"], 2 * 505_872);
}

#[test]
fn the_first_url_is_the_first_replica() {
    let mut sims = [Sim::start(""), Sim::start("")];
    sims.sort_by(|a, b| b.url.cmp(&a.url));
    let planned = sims[0].unfinished_run(&format!("--url {}", sims[1].url));
    planned
        .resume(&format!("--url {} --url {}", sims[1].url, sims[0].url))
        .exits(2)
        .says("list of replicas was");
    planned.resume("").exits(0);
    assert_eq!(sims.map(|sim| sim.load().len()), [1, 0]);
}

#[test]
fn one_estimate_for_replicas_with_unlike_chunks_is_suspect() {
    let drafting = Sim::start("--fault usage-at-end,hide-metrics --speculate 4");
    let flags = format!("--url {} {ONE_CELL} --concurrency 2", drafting.url);
    let run = Sim::start("--fault no-usage,hide-metrics")
        .run(&format!("{flags} --warmup 0 --duration 2"))
        .exits(3);
    assert!(
        check(run.cell(), "token_count").contains("the replicas send from 1.00 to"),
        "{}",
        run.stderr
    );
    let run = Sim::start("--fault usage-at-end")
        .run(&format!("{flags} --requests 2 --max-tokens 41"))
        .exits(0);
    assert_eq!(
        column(rows(&run.cell()["replicas"]), "output_tokens"),
        [41, 41]
    );
}

#[test]
fn replicas_must_serve_one_model() {
    let other = Sim::start("--model other");
    Sim::start("")
        .run(&format!("--url {}", other.url))
        .exits(2)
        .says("Replicas must serve one model");
}

#[test]
fn a_cell_never_runs_again_on_fewer_replicas() {
    let sims = [Sim::start(""), Sim::start("")];
    let run = Run::start(&format!(
        "{ONE_CELL} --concurrency 4 --requests 4 --max-tokens 100 --listen 127.0.0.1:0 \
         --expect-agents 2"
    ));
    let pinned = |index: usize| {
        agent(
            &run.address(),
            &format!("--name beside-{index} --url {}", sims[index].url),
        )
    };
    let _first = pinned(0);
    let second = pinned(1);
    wait_for("the long requests", || {
        (sims[1].record()["long_requests"] == 2).then_some(())
    });
    drop(second);
    run.process.await_line("too few agents are left");
    let _replacement = pinned(1);
    let run = run.finish().exits(0);
    assert_eq!(
        column(rows(&run.cell()["replicas"]), "output_tokens"),
        [200, 200]
    );
}

#[test]
fn the_workers_behind_a_balancer_can_be_named() {
    let sims = [Sim::start(""), Sim::start("")];
    let balancer = Relay::to(sims[0].address());
    balancer.add(sims[1].address());
    let flags = format!("--url {} {COUNTED} --cache cold", balancer.address);
    assert!(
        check(Run::start(&flags).finish().exits(0).cell(), "token_count")
            .contains("behind a balancer")
    );

    let run = Run::start(&format!(
        "{flags} --metrics-url {},localhost:{}",
        sims[0].url,
        sims[1].url.rsplit(':').next().unwrap()
    ))
    .finish()
    .exits(0);
    assert_eq!(
        check(run.cell(), "token_count"),
        "pass: the server counted 160 tokens, and we 160"
    );
    assert_eq!(run.result["target"]["kv_capacity_tokens"], 2 * 505_872);
}

#[test]
fn with_a_maximum_age_connections_move_to_a_new_backend() {
    for (flags, expected) in [("", 0.0), ("--connection-max-age 500ms", 0.5)] {
        let old = Sim::start("");
        let new = Sim::start("");
        let balancer = Relay::to(old.address());
        let run = Run::start(&format!(
            "--url {} {ONE_CELL} --concurrency 8 --requests 48 --max-tokens 17 --cache cold \
             --metrics-url none {flags}",
            balancer.address
        ));
        wait_for("the long requests", || {
            (number(&old.record()["long_requests"]) >= 8.0).then_some(())
        });
        balancer.add(new.address());
        run.finish().exits(0);
        assert_near(&json!(new.load().len() as f64 / 40.0), expected, 0.15);
    }
}
