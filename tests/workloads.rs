//! Mixes, shared prefixes and conversations.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

fn with_config(sim: &Sim, config: &str, flags: &str) -> Finished {
    let folder = TempDir::new().unwrap();
    sim.run(&format!(
        "--config {} {flags}",
        file(&folder, "run.toml", config)
    ))
}

#[test]
fn a_mix_has_figures_for_each_class_and_groups_share_their_prefix() {
    let sim = Sim::start("");
    let config = "[[workload]]\nname = 'short'\nweight = 3\nprompt = '100..200'\noutput = \
                  20\n[[workload]]\nname = 'long'\nprompt = '2k'\noutput = 30\nprefix = \
                  '1k'\ngroups = 2\n";
    let run = with_config(&sim, config, "--rate 15 --requests 60 --local-agents 3").exits(0);
    let (short, long): (Vec<Value>, Vec<Value>) = sim
        .load()
        .into_iter()
        .partition(|request| request["sent_tokens"] == 20);
    let classes = rows(&run.cell()["classes"]);
    assert_eq!(
        json!([
            column(classes, "name"),
            classes[0]["requests"]["completed"],
            classes[1]["requests"]["completed"]
        ]),
        json!([["short", "long"], short.len(), long.len()])
    );
    assert!(
        short
            .iter()
            .all(|request| (94.0..=206.0).contains(&number(&request["prompt_tokens"])))
    );
    assert!(
        long.iter()
            .all(|request| (number(&request["prompt_tokens"]) - 2048.0).abs() <= 20.0)
    );
    let hits: Vec<_> = long
        .iter()
        .map(|request| number(&request["cached_tokens"]))
        .filter(|cached| *cached > 16.0)
        .collect();
    assert!(
        hits.len() == long.len() - 2 && hits.iter().all(|cached| (cached - 1024.0).abs() <= 32.0),
        "{hits:?}"
    );
    assert!(
        run.details("Classes") && run.prints("stalled for up to"),
        "{}",
        run.stdout
    );
}

#[test]
fn a_conversation_quotes_the_real_replies_pauses_and_keeps_its_replica() {
    let sims = [0; 2].map(|_| Sim::start(""));
    let config = "workload = { prompt = 200, output = 20, turns = 3, follow-up = 40, think = \
                  '500ms' }\nsession-header = 'x-session'";
    for load in ["--rate 12", "--concurrency 2"] {
        let before = sims.each_ref().map(|sim| sim.load().len());
        let run = with_config(
            &sims[0],
            config,
            &format!("--url {} {load} --requests 4 --local-agents 2", sims[1].url),
        )
        .exits(0);
        assert_eq!(run.cell()["requests"]["completed"], 12);
        for (sim, before) in sims.iter().zip(before) {
            let mut turns = sim.arrivals().split_off(before);
            turns.sort_by_key(|request| request["session"].to_string());
            assert_eq!(turns.len(), 6);
            for pair in turns.chunks(3).flat_map(|session| session.windows(2)) {
                let earlier = &pair[0];
                let later = &pair[1];
                assert_eq!(
                    (&later["quoted_hash"], &later["session"]),
                    (&earlier["reply_hash"], &earlier["session"])
                );
                assert_near(
                    &later["prompt_tokens"],
                    number(&earlier["prompt_tokens"]) + 20.0 + 40.0 + 10.0,
                    8.0,
                );
                assert!(
                    number(&later["cached_tokens"]) >= number(&earlier["prompt_tokens"]) - 16.0
                );
                assert!(
                    number(&later["received_s"]) - number(&earlier["received_s"])
                        >= number(&earlier["last_token_ms"]) / 1000.0 + 0.499
                );
            }
        }
    }
}

#[test]
fn a_turn_that_gets_only_silence_or_pings_times_out_and_a_report_is_written() {
    for fault in ["hang", "pings-only"] {
        let sim = Sim::start(&format!("--fault {fault}"));
        let run = with_config(
            &sim,
            "workload = { prompt = 100, output = 20, turns = 5 }",
            "--concurrency 1 --requests 2 --timeout 2",
        )
        .exits(3);
        assert_eq!(
            json!([
                run.cell()["failures"][0]["cause"],
                run.cell()["requests"]["completed"],
                run.cell()["requests"]["failed"]
            ]),
            json!(["first_token_timeout", 6, 2])
        );
        assert!(run.directory.join("report.md").exists());
    }
}

#[test]
fn a_long_prompt_stalls_the_decoding_streams_for_its_prefill() {
    // 32K tokens take 0.026 x 32,768 ms, in one piece. Four streams are decoding whenever a request
    // arrives.
    let sim = Sim::start("--prefill-chunk 40000 --prefill-ms-per-token-squared 0");
    let run = sim
        .run("--workload long-prompt --max-tokens 40 --rate 2 --arrival constant --requests 24")
        .exits(0);
    let gaps = &run.cell()["classes"][0]["chunk_gap_ms"];
    let decoding = sim
        .load()
        .into_iter()
        .filter(|request| number(&request["prompt_tokens"]) < 1000.0);
    let stall = decoding
        .map(|request| number(&request["longest_gap_ms"]))
        .fold(0.0, f64::max);
    assert!(
        stall > 400.0 && number(&gaps["p50"]) < 100.0,
        "{stall}: {gaps}"
    );
    assert_near(&gaps["max"], stall, 100.0);
}

#[test]
fn presets_are_fitted_to_a_small_model() {
    let sim = Sim::at("127.0.0.1:0", "--step-ms 2 --max-context 1024");
    let run = sim.run("--workload coding-agent --rate 40 --requests 4");
    assert!(
        run.cell()["requests"]["failed"] == 0
            && run.cell()["notes"]
                .to_string()
                .contains("100% of the sessions are shortened"),
        "{}",
        run.cell()
    );
}

#[test]
fn flags_that_would_be_ignored_are_refused() {
    for (flags, words) in [
        ("search", "needs an --slo"),
        (
            "search --slo ttft.p99<1s --rate 1,2,3",
            "the two that it is to stay between",
        ),
        ("run --slo ttft<1s", "name a percentile"),
        ("run --rate 0", "from 0.001"),
        ("run --rate 1 --concurrency 1", "cannot be used with"),
        ("run --rate 1 --arrival gamma:0", "gamma:SHAPE"),
        ("run --rate 1 --cache warm", "Leave out --cache"),
        ("run --arrival constant", "needs a --rate"),
        ("run --max-in-flight 4", "caps an open loop"),
        ("run --speed 2", "tokenswarm replay"),
        ("run --workload chats", "choose chat"),
    ] {
        let run = Run::of(command(&format!("{flags} --url {}", free_address())))
            .finish()
            .exits(2)
            .says(words);
        assert!(!run.directory.exists());
    }
}
