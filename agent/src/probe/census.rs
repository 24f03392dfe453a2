//! One look at what stands behind a URL: the router's list, and each worker's metrics.

use std::time::Duration;

use tokenswarm_common::tally::{Census, MOST_WORKERS, Reading, Role, Worker};

use super::pages::{self, Fetched};
use super::router::{self, Listed};
use crate::client::{Answer, Miss, Probe};
use crate::engine::prometheus::Page;
use crate::engine::{self, Engine};

/// One worker that hangs holds up the readings of all.
const PATIENCE: Duration = Duration::from_secs(4);

/// An engine's page.
pub(super) struct Metrics {
    pub(super) engine: &'static dyn Engine,
    pub(super) page: Page,
    /// The page had other models' series too.
    pub(super) has_other_models: bool,
    pub(super) reading: Reading,
}

/// The pages of one pool's workers. Where one is no engine's, it gives its HTTP status.
pub(super) type Pages<T> = Vec<Fetched<Result<T, u16>>>;

pub(crate) async fn take(probe: &Probe) -> Census {
    let list = match probe.target.worker_list() {
        Some(path) => router::list(probe, path).await,
        None => None,
    };
    let mut census = Census {
        lacks_list: probe.target.worker_list().is_some() && list.is_none(),
        ..Census::default()
    };
    let list = list.unwrap_or_default();
    let [serving, prefill] =
        workers_pages(probe, &list, PATIENCE, |metrics| worker(&metrics)).await;
    let own = if serving.is_empty() {
        own_page(probe).await
    } else {
        None
    };
    for (pages, is_prefill) in [(serving, false), (prefill, true)] {
        add_pages(&mut census, pages, is_prefill);
    }
    add_list(&mut census, &list);
    census.workers.truncate(MOST_WORKERS);
    // vLLM's router passes on the page of any one worker.
    let is_whole = |own: &Metrics| own.engine.is_router() || list.len() <= 1 && !census.lacks_list;
    census.whole = own.filter(is_whole).map(|own| own.reading);
    census
}

/// None unless the URL has an engine's metrics.
pub(super) async fn own_page(probe: &Probe) -> Option<Metrics> {
    let engine = engine::of(&probe.target);
    let first = probe.page(&engine.metrics_path(probe.model())).await.ok()?;
    match (read(&first, probe.model()), engine.other_metrics_path()) {
        (None, Some(path)) => read(&probe.page(path).await.ok()?, probe.model()),
        (metrics, _) => metrics,
    }
}

/// Of the workers that decode, and of those that only prefill.
pub(super) async fn workers_pages<T>(
    probe: &Probe,
    list: &[Listed],
    patience: Duration,
    keep: impl Fn(Metrics) -> T,
) -> [Pages<T>; 2] {
    let target = &probe.target;
    let of_pool = async |named: &[String], is_prefill: bool| {
        let mut urls = named.to_vec();
        if urls.is_empty() && target.discovers_workers {
            let pool = list
                .iter()
                .filter(|worker| (worker.role == Role::Prefill) == is_prefill);
            urls.extend(
                pool.filter_map(|worker| worker.page.clone())
                    .filter(|page| probe.may_read(page)),
            );
        }
        let read = |answer: &Answer| read(answer, probe.model()).map(&keep).ok_or(answer.status);
        pages::fetch(probe, &urls, patience, read).await
    };
    let serving = of_pool(&target.metrics_urls, false).await;
    [serving, of_pool(&target.prefill_metrics_urls, true).await]
}

/// Its name is empty unless its page tells.
pub(super) fn worker(metrics: &Metrics) -> Worker {
    let (name, role) = engine::worker_in(&metrics.page);
    Worker {
        name,
        role: role.into(),
        address: String::new(),
        reading: Some(metrics.reading.clone()),
    }
}

pub(super) fn add_pages(census: &mut Census, pages: Pages<Worker>, is_prefill: bool) {
    for Fetched { address, page, .. } in pages {
        match page {
            Ok(Ok(mut worker)) => {
                if worker.name.is_empty() {
                    worker.name.clone_from(&address);
                }
                if is_prefill {
                    worker.set_role(Role::Prefill);
                }
                if census.workers.iter().all(|known| known.name != worker.name) {
                    census.workers.push(Worker { address, ..worker });
                }
            }
            Err(Miss::Refused) => census.refusing.push(address),
            Err(Miss::Silent) | Ok(Err(_)) => census.silent.push(address),
        }
    }
}

/// Where a pool's pages and the list have no name in common, they call the same workers by
/// different ones, and the pages stand for them.
/// A router goes on listing a worker whose page has gone.
pub(super) fn add_list(census: &mut Census, list: &[Listed]) {
    let Census {
        workers,
        refusing,
        silent,
        ..
    } = census;
    let has_pages = !workers.is_empty();
    let is_gone = |listed: &&Listed| {
        has_pages && (refusing.contains(&listed.name) || silent.contains(&listed.name))
    };
    for worker in workers.iter_mut() {
        if let Some(listed) = list.iter().find(|listed| listed.name == worker.name)
            && listed.role != Role::Unspecified
        {
            worker.set_role(listed.role);
        }
    }
    for is_prefill in [false, true] {
        let is_in_pool = |role| (role == Role::Prefill) == is_prefill;
        let read = Vec::from_iter(
            workers
                .iter()
                .filter(|worker| is_in_pool(worker.role()))
                .map(|worker| worker.name.clone()),
        );
        let (known, others): (Vec<_>, Vec<_>) = list
            .iter()
            .filter(|listed| is_in_pool(listed.role) && !is_gone(listed))
            .partition(|listed| read.contains(&listed.name));
        if read.is_empty() || !known.is_empty() {
            workers.extend(others.into_iter().map(|listed| Worker {
                name: listed.name.clone(),
                role: listed.role.into(),
                ..Worker::default()
            }));
        }
    }
}

fn read(answer: &Answer, model: &str) -> Option<Metrics> {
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
    Some(Metrics {
        engine,
        page,
        has_other_models,
        reading,
    })
}
