//! `tokenswarm demo`.

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use super::run::{dated_folder, run};
use crate::args;
use crate::config::Flags;
use crate::console::{Console, print};
use crate::exit::{self, DONE};
use crate::screen;

const DEMO_SERVER: &str = "sim --kv-capacity 200000 --step-ms-per-stream 0.05";
const DEMO_RUN: &str = "run --local-agents 3 --contexts 1k,8k --concurrency 1,8,48 --max-tokens 512 --warmup \
     1s --duration 3s --replicas 1 --gpus-per-replica 1";

pub(crate) fn demo(demo: &args::Demo, console: &Console) -> Result<u8> {
    let (listening, url) = std::sync::mpsc::channel();
    let server = tokenswarm_sim::Settings::parse_from(DEMO_SERVER.split(' '));
    std::thread::spawn(move || {
        tokenswarm_sim::serve(([127, 0, 0, 1], 0).into(), server, |url| {
            drop(listening.send(url))
        })
    });
    let url = url
        .recv()
        .ok()
        .context("the simulator can't listen on loopback")?;
    let output = demo
        .output
        .clone()
        .unwrap_or_else(|| dated_folder(&std::env::temp_dir()));
    let gpu = format!("{url}/sim/dcgm");
    let words = DEMO_RUN
        .split(' ')
        .chain([
            "--api-key",
            "no-key-needed",
            "--url",
            &url,
            "--gpu-metrics-url",
            &gpu,
            "--output",
        ])
        .map(Into::into)
        .chain([output.into_os_string()]);
    let code = run(
        Flags::given(&args::Run::command().get_matches_from::<_, std::ffi::OsString>(words)),
        console,
    )?;
    if !exit::is_of_a_signal(code) {
        print(
            &screen::of_output(false)
                .next_step("To measure a real server", "tokenswarm run --url HOST:PORT"),
        )?;
    }
    Ok(if code == exit::UNTRUSTED { DONE } else { code })
}
