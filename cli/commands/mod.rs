//! One function for each command. Each returns its exit code.

mod agent;
mod credentials;
mod demo;
mod fleet;
mod history;
mod inspect;
mod manual;
mod plan;
mod predict;
mod results;
mod run;
mod selftest;
mod sim;
mod sweep;
mod unpack;

pub(crate) use agent::agent;
use anyhow::Result;
pub(crate) use credentials::credentials;
pub(crate) use demo::demo;
pub(crate) use history::history;
pub(crate) use inspect::inspect;
pub(crate) use manual::{completions, man};
pub(crate) use plan::plan;
pub(crate) use predict::predict;
pub(crate) use results::{compare, report};
pub(crate) use run::run;
pub(crate) use selftest::selftest;
pub(crate) use sim::sim;
pub(crate) use sweep::sweep;
pub(crate) use unpack::unpack;

/// Runs `work` on this thread, beside two workers for the links. Nothing left over is waited for.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
