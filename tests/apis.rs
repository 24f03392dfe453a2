//! Each API but streamed chat, held against the simulator's record.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const FEW: &str = "--concurrency 2 --requests 4";

/// The last requests that the server saw.
fn last(sim: &Sim, count: usize) -> Vec<Value> {
    let record = sim.record();
    let requests = rows(&record["requests"]);
    requests[requests.len() - count..].to_vec()
}

/// Mono, with 16,000 samples of 16 bits a second.
pub(crate) fn wav(seconds: f64) -> Vec<u8> {
    let bytes = (seconds * 32_000.0) as u32;
    let words = |words: &[u32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    [
        &b"RIFF"[..],
        &words(&[bytes + 36]),
        b"WAVEfmt ",
        &words(&[16, 0x1_0001, 16_000, 32_000, 0x10_0002]),
        b"data",
        &words(&[bytes]),
        &vec![1; bytes as usize],
    ]
    .concat()
}

#[test]
fn responses_and_messages_give_the_servers_counts_and_times() {
    let sim = Sim::start("--reasoning-tokens 5");
    for api in ["responses", "messages"] {
        let run = sim
            .run(&format!(
                "--endpoint {api} {ONE_CELL} {FEW} --max-tokens 20"
            ))
            .exits(0);
        let cell = run.cell();
        let sent = last(&sim, 4);
        assert_eq!(sent[0]["route"], format!("/v1/{api}"));
        assert_eq!(number(&cell["output_tokens"]), sum(&sent, "sent_tokens"));
        assert_eq!(
            number(&cell["prompt_tokens_mean"]),
            sum(&sent, "prompt_tokens") / 4.0
        );
        assert_near(&cell["prompt_tokens_mean"], 512.0, 3.0);
        assert_near(
            &cell["cached_share"],
            sum(&sent, "cached_tokens") / sum(&sent, "prompt_tokens"),
            0.001,
        );
        assert_near(
            &cell["ttft_ms"]["mean"],
            sum(&sent, "first_token_ms") / 4.0,
            25.0,
        );
        assert_near(
            &cell["first_answer_ms"]["mean"],
            sum(&sent, "first_answer_ms") / 4.0,
            25.0,
        );
    }
}

#[test]
fn a_conversation_with_images_quotes_each_reply_on_every_api() {
    let sim = Sim::start("--step-ms-per-stream 0");
    let mix = r#"{"prompt":64,"output":4,"turns":2,"think":0.01,"images":1}"#;
    for api in ["chat", "responses", "messages"] {
        sim.run(&format!(
            "--endpoint {api} --workload {mix} --concurrency 1 --requests 1"
        ))
        .exits(0);
        let turns = last(&sim, 2);
        assert_eq!(turns[1]["quoted_hash"], turns[0]["reply_hash"], "{api}");
        assert_eq!(column(&turns, "images"), [1, 1]);
        assert_eq!(column(&turns, "new_images"), [1, 0]);
    }
}

#[test]
fn whole_replies_have_a_latency_and_no_first_token() {
    let sim = Sim::start("");
    for api in ["chat", "completions", "responses", "messages"] {
        let run = sim
            .run(&format!(
                "--endpoint {api} --no-stream --contexts 128 {FEW} --max-tokens 6"
            ))
            .exits(0);
        let cell = run.cell();
        assert_eq!(
            json!([
                cell["ttft_ms"],
                cell["tpot_ms"],
                cell["chunk_gap_ms"],
                cell["output_tokens"]
            ]),
            json!([null, null, null, 24]),
            "{api}"
        );
        assert_near(
            &cell["latency_ms"]["mean"],
            sum(&last(&sim, 4), "last_token_ms") / 4.0,
            25.0,
        );
    }
    sim.run("--no-stream --rate 1 --slo ttft.p90<1s")
        .exits(2)
        .says("latency");
}

#[test]
fn images_are_new_unless_reuse_is_asked_for_and_count_in_the_prompt() {
    let sim = Sim::start("--image-tokens 100");
    let flags =
        "--images 2 --image-size 128x64 --contexts 64 --max-tokens 2 --concurrency 2 --requests 10";
    let run = sim.run(&format!("{flags} --local-agents 2")).exits(0);
    assert_eq!(sum(&last(&sim, 10), "new_images"), 20.0);
    assert_near(&run.cell()["prompt_tokens_mean"], 264.0, 3.0);

    let run = sim.run(&format!("{flags} --image-reuse 50%")).exits(0);
    let new = sum(&last(&sim, 10), "new_images");
    assert!((9.0..=11.0).contains(&new), "{new}");
    assert_near(&run.cell()["media_hit_share"], 1.0 - new / 20.0, 0.001);

    let run = Sim::start("--fault same-images").run(flags).exits(3);
    assert!(check(run.cell(), "media_cache").starts_with("fail"));
}

#[test]
fn a_data_sets_own_images_reach_the_server_through_an_agent() {
    let folder = TempDir::new().unwrap();
    file(&folder, "a.png", b"\x89PNG\r\n\x1a\nfirst");
    file(&folder, "b.png", b"\x89PNG\r\n\x1a\nsecond");
    let lines = [
        json!({"prompt": "What is this?", "image": "a.png"}),
        json!({"prompt": "And these?", "images": ["a.png", "b.png"]}),
    ];
    let path = file(
        &folder,
        "rows.jsonl",
        format!("{}\n{}\n", lines[0], lines[1]),
    );
    let sim = Sim::start("");
    let (run, _agent) = Run::with_agents(
        &format!(
            "--url {} --endpoint messages --dataset {path} --max-tokens 2 --concurrency 1 \
                 --requests 2",
            sim.url
        ),
        1,
    );
    run.finish().exits(0);
    assert_eq!(column(&last(&sim, 2), "images"), [1, 2]);
}

#[test]
fn embeddings_are_a_grid_in_inputs_and_their_tokens() {
    let sim = Sim::start("--fault only-embeds --max-context 256");
    sim.run(ONE_CELL).says("--endpoint embeddings");

    let run = sim
        .run(&format!(
            "--endpoint embeddings --contexts 64,max --batch-size 1,8 {FEW}"
        ))
        .exits(0);
    assert_eq!(column(run.cells(), "batch_size"), [1, 8, 1, 8]);
    let cell = run.cell();
    let sent = last(&sim, 4);
    assert_eq!(column(&sent, "inputs"), [8; 4]);
    let length_s = number(&cell["measured_s"]);
    assert_near(&cell["inputs_per_s"], 32.0 / length_s, 0.01);
    assert_near(
        &cell["input_tokens_per_s"],
        sum(&sent, "prompt_tokens") / length_s,
        0.1,
    );
    assert!(sum(&sent, "prompt_tokens") > 32.0 * 240.0);
    assert_eq!(
        json!([cell["output_tokens_per_s"], cell["ttft_ms"]]),
        json!([null, null])
    );
}

#[test]
fn a_lost_vector_and_a_cut_input_are_caught() {
    let flags = format!("--endpoint embeddings --contexts 300 --batch-size 4 {FEW}");
    let run = Sim::start("--fault drop-result").run(&flags);
    assert!(
        run.code != 0 && run.everything().contains("3 of 4 inputs"),
        "{}",
        run.stderr
    );
    let run = Sim::start("--fault short-prompts").run(&flags);
    assert!(
        run.code != 0 && run.everything().contains("cut"),
        "{}",
        run.stderr
    );
}

#[test]
fn requests_that_hang_are_no_throughput() {
    let sim = Sim::start("--fault hang");
    let run = sim.run(
        "--no-stream --contexts 64 --cache cold --max-tokens 17 --concurrency 8 --warmup 0 \
         --duration 6",
    );
    let cell = run.cell();
    let completed = sim
        .load()
        .iter()
        .filter(|request| request["completed"] == true)
        .count() as f64;
    assert!(
        cell["requests_per_s"]
            .as_f64()
            .is_none_or(|rate| rate <= (completed + 8.0) / 6.0),
        "{cell}"
    );
}

#[test]
fn rerank_finds_its_dialect_and_is_planned_in_documents() {
    let sim = Sim::start("--fault tei-rerank");
    let run = sim
        .run(
            "--endpoint rerank --contexts 64 --rate 10 --arrival constant --warmup 0 --duration 4 \
         --slo latency.p50<2s",
        )
        .exits(0);
    let sent = &last(&sim, 1)[0];
    assert_eq!(
        json!([sent["route"], sent["inputs"]]),
        json!(["/rerank", 16])
    );
    assert_near(&run.cell()["inputs_per_s"], 160.0, 12.0);
    assert_near(
        &run.cell()["prompt_tokens_mean"],
        number(&sent["prompt_tokens"]),
        16.0,
    );

    let directory = run.directory.display();
    let (code, plan, errors) = said(&format!(
        "plan {directory} --demand 1500inputs/s --utilization 100% --replicas 1 \
             --gpus-per-replica 1 --json"
    ));
    assert_eq!(code, 0, "{errors}");
    assert_eq!(
        serde_json::from_str::<Value>(&plan).unwrap()["options"][0]["replicas"],
        10
    );
    let (_, compared, _) = said(&format!("compare {directory} {directory} --details"));
    assert!(
        compared.contains("throughput") && compared.contains("latency.p50"),
        "{compared}"
    );
}

#[test]
fn transcription_counts_the_audio_that_we_measured() {
    let folder = TempDir::new().unwrap();
    file(&folder, "a.wav", wav(1.25));
    file(&folder, "b.wav", wav(2.5));
    file(&folder, "a.txt", "its transcript");
    let sim = Sim::start("");
    for flag in ["", "--no-stream"] {
        let (run, _agent) = Run::with_agents(
            &format!(
                "--url {} --endpoint transcriptions --audio {} {FEW} {flag}",
                sim.url,
                folder.path().display()
            ),
            1,
        );
        let run = run.finish().exits(0);
        let cell = run.cell();
        let sent = last(&sim, 4);
        assert_eq!(sum(&sent, "audio_s"), 7.5);
        assert_near(
            &cell["audio_seconds_per_s"],
            7.5 / number(&cell["measured_s"]),
            0.01,
        );
        assert_near(
            &cell["real_time_factor"],
            sum(&sent, "last_token_ms") / 7500.0,
            0.02,
        );
        assert_eq!(cell["ttft_ms"].is_null(), !flag.is_empty());
    }
}

#[test]
fn a_flag_that_an_api_would_ignore_is_refused() {
    for (flags, words) in [
        (
            "--endpoint embeddings --max-tokens 5",
            "can't take --max-tokens",
        ),
        ("--endpoint rerank --no-stream", "it never streams"),
        ("--endpoint completions --images 1", "can't take images"),
        ("--batch-size 8", "only embeddings and rerank"),
        ("--endpoint transcriptions", "needs --audio"),
        ("--image-reuse 50%", "need --images"),
        ("--images 64 --image-size 8192x8192", "megapixels"),
    ] {
        Run::start(&format!("--url {} {flags}", free_address()))
            .finish()
            .exits(2)
            .says(words);
    }
}
