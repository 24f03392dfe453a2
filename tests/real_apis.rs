//! The APIs beside streamed chat, held against a real llama.cpp's own counts.
//!
//! Each test needs an idle server, started with `--metrics`, at the URL in the variable that it
//! names.

use crate::harness::*;

const FEW: &str = "--concurrency 2 --requests 4";

#[test]
#[ignore = "needs a server at TOKENSWARM_TEST_URL"]
fn text_apis_count_what_the_server_counts() {
    let url = std::env::var("TOKENSWARM_TEST_URL").expect("TOKENSWARM_TEST_URL");
    for flags in ["--endpoint responses", "--endpoint messages", "--no-stream"] {
        let run = Run::start(&format!(
            "--url {url} {flags} --no-prefill --contexts 160 --cache cold --max-tokens 24 {FEW}"
        ))
        .finish()
        .exits(0);
        let cell = run.cell();
        assert_near(&cell["prompt_tokens_mean"], 160.0, 4.0);
        let tokens = &cell["output_tokens"];
        let found = check(cell, "token_count");
        assert!(
            found.starts_with(&format!(
                "pass: the server counted {tokens} tokens, and we {tokens}"
            )),
            "{flags}: {found}"
        );
    }
}

#[test]
#[ignore = "needs servers at TOKENSWARM_TEST_EMBED_URL and TOKENSWARM_TEST_RERANK_URL"]
fn batches_count_what_the_server_counts() {
    for (variable, api) in [
        ("TOKENSWARM_TEST_EMBED_URL", "embeddings"),
        ("TOKENSWARM_TEST_RERANK_URL", "rerank"),
    ] {
        let url = std::env::var(variable).expect(variable);
        let relay = Relay::to(url.trim_start_matches("http://"));
        let run = Run::start(&format!(
            "--url {} --endpoint {api} --contexts 16 --batch-size 3 {FEW}",
            relay.address
        ))
        .finish()
        .exits(0);

        // The server's metrics leave these tokens out, so they come from its last four replies.
        let overheard = relay.overheard();
        let counts = overheard.rsplit(r#""prompt_tokens":"#).take(4);
        let tokens: f64 = counts
            .map(|rest| rest.split(',').next().unwrap().parse::<f64>().unwrap())
            .sum();
        let cell = run.cell();
        let length_s = number(&cell["measured_s"]);
        assert_near(&cell["inputs_per_s"], 12.0 / length_s, 0.01);
        assert_near(&cell["input_tokens_per_s"], tokens / length_s, 0.1);
    }
}
