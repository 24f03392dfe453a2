//! One function for each command. Each returns its exit code.

mod agent;
mod fleet;
mod inspect;
mod plan;
mod results;
mod run;
mod selftest;
mod unpack;

use std::time::Duration;

pub(crate) use agent::agent;
use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
pub(crate) use inspect::inspect;
pub(crate) use plan::plan;
pub(crate) use results::{compare, report};
pub(crate) use run::run;

pub(crate) use selftest::selftest;
pub(crate) use unpack::unpack;

use crate::args;
use crate::config::Flags;
use crate::console::{Console, print};
use crate::exit::{self, DONE, wrong};

const DEMO_SERVER: &str = "sim --kv-capacity 200000 --step-ms-per-stream 0.05";
const DEMO_RUN: &str =
    "run --local-agents 3 --contexts 1k,8k --concurrency 1,8,48 --max-tokens 512 --warmup 1s --duration 3s";

pub(crate) fn demo(demo: &args::Demo, console: &Console) -> Result<u8> {
    let (listening, url) = std::sync::mpsc::channel();
    let server = tokenswarm_sim::Settings::parse_from(DEMO_SERVER.split(' '));
    std::thread::spawn(move || {
        tokenswarm_sim::serve(([127, 0, 0, 1], 0).into(), server, |url| drop(listening.send(url)))
    });
    let url = url.recv().ok().context("the simulator can't listen on loopback")?;
    let output = demo.output.clone().unwrap_or_else(|| run::dated_folder(&std::env::temp_dir()));
    let gpu = format!("{url}/sim/dcgm");
    let words = DEMO_RUN
        .split(' ')
        .chain(["--api-key", "no-key-needed", "--url", &url, "--gpu-metrics-url", &gpu, "--output"])
        .map(Into::into)
        .chain([output.into_os_string()]);
    let code = run(Flags::given(&args::Run::command().get_matches_from::<_, std::ffi::OsString>(words)), console)?;
    console.line("To measure a real server: tokenswarm run --url HOST:PORT");
    Ok(if code == exit::UNTRUSTED { DONE } else { code })
}

pub(crate) fn credentials(credentials: &args::Credentials, console: &Console) -> Result<u8> {
    let lifetime = Duration::from_secs(u64::from(credentials.days) * 24 * 3600);
    tokenswarm_credentials::generate(&credentials.dir, lifetime).map_err(|error| wrong(format!("{error}.")))?;
    console.line(format!(
        "Made credentials for {} days. Pass --credentials {} to the coordinator and to each agent.",
        credentials.days,
        credentials.dir.display()
    ));
    Ok(DONE)
}

pub(crate) fn sim(sim: args::Sim) -> Result<u8> {
    let announce = |url| drop(print(&format!("simulated server listening on {url}\n")));
    tokenswarm_sim::serve(sim.listen, sim.settings, announce)
        .with_context(|| format!("can't serve on {}", sim.listen))
        .map(|()| DONE)
}

/// Runs `work` on this thread, beside two workers for the links. Nothing left over is waited for.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
