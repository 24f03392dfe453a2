//! Reads a server's metrics, or those of the workers behind it.

use std::net::SocketAddr;

use futures_util::future::try_join_all;
use tokenswarm_common::address;
use tokenswarm_common::protocol::Problem;
use tokenswarm_common::tally::{Reading, sum_readings};

use crate::client::{Answer, Probe};
use crate::engine::prometheus::Page;
use crate::engine::{self, Engine};
use crate::http::connection::Route;
use crate::target;

/// One worker's page.
pub(super) struct Worker {
    pub(super) engine: &'static dyn Engine,
    pub(super) page: Page,
    /// The page had other models' series too.
    pub(super) has_other_models: bool,
    reading: Reading,
}

/// The sum over all workers.
pub(crate) async fn scrape(probe: &Probe) -> Result<Reading, Problem> {
    Ok(total(&workers(probe).await?))
}

pub(super) fn total(workers: &[Worker]) -> Reading {
    let readings: Vec<_> = workers
        .iter()
        .map(|worker| worker.reading.clone())
        .collect();
    sum_readings(&readings)
}

/// Every worker, or a problem: a part of the sum would look like the whole.
pub(super) async fn workers(probe: &Probe) -> Result<Vec<Worker>, Problem> {
    let mut workers = Vec::new();
    for (url, answer) in pages(probe).await? {
        let Some(worker) = read_worker(&answer, probe.model()) else {
            return Err(Problem::input(format!(
                "{url} has no engine's metrics (HTTP {})",
                answer.status
            )));
        };
        workers.push(worker);
    }
    Ok(workers)
}

/// The answer from each address of each URL.
pub(super) async fn pages(probe: &Probe) -> Result<Vec<(String, Answer)>, Problem> {
    let target = &probe.target;
    if target.metrics_urls.is_empty() {
        let path = engine::of(target).metrics_path(probe.model());
        return Ok(vec![(
            format!("{}{path}", target.url),
            probe.page(&path).await?,
        )]);
    }
    let mut fetches = Vec::new();
    for url in &target.metrics_urls {
        // A proxy looks the name up itself.
        if target.proxy.is_some() {
            fetches.push(fetch(probe, url, None));
            continue;
        }
        let route = Route::resolve(&target::parse_url(url)?, target)
            .await
            .map_err(|error| {
                Problem::unreachable(format!("can't look up {}: {error}", address::redacted(url)))
            })?;
        for address in route.servers() {
            fetches.push(fetch(probe, url, Some(*address)));
        }
    }
    try_join_all(fetches).await
}

async fn fetch(
    probe: &Probe,
    url: &str,
    address: Option<SocketAddr>,
) -> Result<(String, Answer), Problem> {
    let shown = address::redacted(url);
    match probe.fetch(url, address).await {
        Ok(answer) => Ok((shown, answer)),
        Err(_) => Err(Problem::unreachable(format!("{shown} doesn't answer"))),
    }
}

fn read_worker(answer: &Answer, model: &str) -> Option<Worker> {
    let page = Page::parse(&String::from_utf8_lossy(&answer.body));
    let has_other_models = page.has_several_models();
    let page = page.of_model(model);
    let (engine, mut reading) = engine::ALL
        .into_iter()
        .find_map(|engine| Some((engine, engine.read(&page)?)))?;
    // With several API servers vLLM has no process metrics, but its counters tell when they were
    // made.
    let started = page
        .mean("process_start_time_seconds")
        .or(page.mean("vllm_prompt_tokens_created"))
        .or_else(|| answer.header("process-start-time-unix")?.parse().ok());
    reading.process = started.map(|time| time.to_string()).unwrap_or_default();
    Some(Worker {
        engine,
        page,
        has_other_models,
        reading,
    })
}
