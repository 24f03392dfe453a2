//! Requests for embeddings a second, from one core, against a server that answers at once.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::clients::{Client, TOKENIZER};
use crate::harness::Process;
use crate::targets::against;
use crate::truth::Truth;
use crate::usage::{on_core, watch};

const REQUESTS: usize = 40_000;
const STREAMS: u32 = 64;

pub(crate) fn run() -> bool {
    let ours = requests_per_s(Client::Tokenswarm, |address| {
        Client::Tokenswarm.ours(
            address,
            &format!(
                "--endpoint embeddings --contexts 128 --concurrency {STREAMS} --requests {REQUESTS}"
            ),
        )
    });
    let theirs = requests_per_s(Client::Vllm, |address| {
        let mut command = Client::Vllm.installed();
        let words = format!(
            "bench serve --backend openai-embeddings --base-url http://{address} --endpoint \
             /v1/embeddings --model race --tokenizer {TOKENIZER} --dataset-name random \
             --random-input-len 128 --max-concurrency {STREAMS} --num-prompts {REQUESTS} \
             --disable-tqdm"
        );
        command
            .args(words.split_whitespace())
            .env("NO_PROXY", "127.0.0.1")
            .env("no_proxy", "127.0.0.1");
        command
    });
    against("vllm-rs's rate", theirs / ours, 0.5, "x ours")
}

/// By the server's record of the later half, which leaves out start-up.
fn requests_per_s(client: Client, command: impl FnOnce(&str) -> Command) -> f64 {
    let folder = TempDir::new().unwrap();
    let server = Truth::start(Duration::from_millis(20), None);
    let mut command = command(&server.address);
    command.current_dir(folder.path());
    let mut process = on_core(1, || Process::start(command));
    let usage = on_core(0, || watch(&process));
    let arrivals = server.stop().arrivals;
    assert!(
        matches!(process.wait(), 0 | 3) && arrivals.len() >= REQUESTS,
        "{}",
        process.stderr()
    );
    let later = &arrivals[arrivals.len() / 2..];
    let rate = later.len() as f64 / (later[later.len() - 1] - later[0]);
    println!(
        "{}: {rate:.0} requests a second, with {:.0} µs of CPU for each",
        client.name(),
        usage.cpu_s * 1e6 / REQUESTS as f64
    );
    rate
}
