//! Reads a server's metrics, or those of the workers behind it.

use futures_util::future::try_join_all;
use tokenswarm_proto::v1::{Problem, ProblemKind, Reading};

use crate::client::{Answer, Probe};
use crate::engine::{self, Engine};
use crate::prometheus::Page;
use crate::target::{self, problem};
use crate::wire::connection::Route;

/// One worker's page.
pub(super) struct Worker {
    pub(super) engine: &'static dyn Engine,
    pub(super) page: Page,
    pub(super) reading: Reading,
}

/// The sum over all workers.
pub(crate) async fn scrape(probe: &Probe) -> Result<Reading, Problem> {
    Ok(total(&workers(probe).await?))
}

/// Every worker, or a problem: a part of the sum would look like the whole.
pub(super) async fn workers(probe: &Probe) -> Result<Vec<Worker>, Problem> {
    let read = |(url, answer): (String, Answer)| {
        worker(&answer, &probe.target.model).ok_or_else(|| {
            problem(
                ProblemKind::Input,
                format!("{url} has no engine's metrics (HTTP {})", answer.status),
            )
        })
    };
    pages(probe).await?.into_iter().map(read).collect()
}

/// The answer from each address of each URL.
pub(super) async fn pages(probe: &Probe) -> Result<Vec<(String, Answer)>, Problem> {
    let target = &probe.target;
    let mut places = Vec::new();
    for url in &target.metrics_urls {
        let route = Route::resolve(&target::parse_url(url)?, &target.ca_certificates).await;
        let route = route.map_err(|error| {
            problem(
                ProblemKind::Unreachable,
                format!("can't look up {url}: {error}"),
            )
        })?;
        places.extend(
            route
                .servers()
                .iter()
                .map(|address| (url.clone(), Some(*address))),
        );
    }
    if places.is_empty() {
        places.push((
            format!(
                "{}{}",
                target.url,
                engine::named(&target.engine).metrics_path()
            ),
            None,
        ));
    }
    try_join_all(places.into_iter().map(|(url, address)| async move {
        let answer = probe
            .fetch(&url, address)
            .await
            .map_err(|_| problem(ProblemKind::Unreachable, format!("{url} doesn't answer")))?;
        Ok((url, answer))
    }))
    .await
}

fn worker(answer: &Answer, model: &str) -> Option<Worker> {
    let page = Page::parse(&String::from_utf8_lossy(&answer.body)).of_model(model);
    let (engine, reading) = engine::ALL
        .iter()
        .find_map(|engine| Some((*engine, engine.read(&page)?)))?;
    let header = answer
        .headers
        .get("process-start-time-unix")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    // With several API servers vLLM has no process metrics, but its counters tell when they were made.
    let started = page
        .mean("process_start_time_seconds")
        .or(page.mean("vllm_prompt_tokens_created"))
        .or(header);
    let reading = Reading {
        process: started
            .map(|time: f64| time.to_string())
            .unwrap_or_default(),
        ..reading
    };
    Some(Worker {
        engine,
        page,
        reading,
    })
}

pub(super) fn total(workers: &[Worker]) -> Reading {
    tokenswarm_common::tally::sum_readings(
        &workers
            .iter()
            .map(|worker| worker.reading.clone())
            .collect::<Vec<_>>(),
    )
}
