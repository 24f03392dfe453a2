//! How many workers stand behind a URL, and what they hold together.

use tokenswarm_common::protocol::{Capacity, Problem, ServerInfo};
use tokenswarm_common::tally::{Census, Role, Worker, pools};
use tokenswarm_common::units::counted;

use super::census::{self, Metrics, Pages};
use super::pages::Fetched;
use super::router::{self, Listed};
use crate::client::{Probe, QUICK};
use crate::engine;

/// The metrics are read this many more times, to see whether a balancer answers them from different
/// processes.
const BALANCER_READINGS: usize = 3;

const MOST_NAMED: usize = 4;

/// What one page tells.
#[derive(Clone)]
struct Part {
    worker: Worker,
    server: ServerInfo,
}

/// The router's list, if the URL is one's. Its path is kept among the target's quirks.
pub(super) async fn find_list(probe: &mut Probe, is_known: bool) -> Vec<Listed> {
    let path = match probe.target.worker_list() {
        Some(path) => path.to_owned(),
        None if is_known => return Vec::new(),
        None => match engine::of(&probe.target).worker_list(probe).await {
            Some(path) => path.into(),
            None => return Vec::new(),
        },
    };
    let list = router::list(probe, &path).await.unwrap_or_default();
    if !list.is_empty() {
        probe.target.quirks.get_or_insert_default().worker_list = Some(path);
    }
    list
}

/// False if there are no metrics. `server` has what the URL itself told, which is of one worker.
/// Once the server `is_known`, a worker whose page is gone is the cells' to report.
pub(super) async fn learn(
    probe: &Probe,
    list: &[Listed],
    is_known: bool,
    server: &mut ServerInfo,
) -> Result<bool, Problem> {
    let listed_context = list.iter().filter_map(|worker| worker.context_tokens).min();
    server.max_context_tokens = server.max_context_tokens.or(listed_context);
    server.simulated |= list.iter().any(|worker| worker.is_simulated);

    let max_context_tokens = server.max_context_tokens;
    let part = |metrics: Metrics| {
        let mut server = ServerInfo {
            max_context_tokens,
            has_metrics_by_model: metrics.has_other_models,
            ..ServerInfo::default()
        };
        metrics.engine.learn(&metrics.page, &mut server);
        Part {
            worker: census::worker(&metrics),
            server,
        }
    };
    let pages = census::workers_pages(probe, list, QUICK, part).await;
    require_named_pages(probe, &pages, is_known)?;

    let mut census = Census::default();
    let mut parts = Vec::new();
    for (pool, is_prefill) in pages.into_iter().zip([false, true]) {
        let mut workers = Vec::new();
        for Fetched { url, address, page } in pool {
            let serves = |part: &Part| !is_prefill && part.worker.role() != Role::Prefill;
            parts.extend(page.clone().into_iter().flatten().filter(serves));
            let page = page.map(|page| page.map(|part| part.worker));
            workers.push(Fetched { url, address, page });
        }
        census::add_pages(&mut census, workers, is_prefill);
    }
    let read = census.workers.len();
    census::add_list(&mut census, list);
    server.pools = pools(census.workers.iter().map(Worker::role));
    let gone = Vec::from_iter(
        census
            .refusing
            .iter()
            .chain(&census.silent)
            .map(String::as_str)
            .take(MOST_NAMED),
    );
    if read > 0 && !gone.is_empty() {
        server.notes.push(format!(
            "The metrics of {} don't answer, so they count as no workers.",
            gone.join(", ")
        ));
    } else if probe.target.discovers_workers && read < list.len().max(1) {
        server.notes.push(format!(
            "--discover-workers found the metrics of {read} of the {} that a router lists. Name them with --metrics-url.",
            counted(list.len() as u64, "worker")
        ));
    }

    let mut is_of_one_worker = false;
    if parts.is_empty()
        && let Some(own) = census::own_page(probe).await
    {
        is_of_one_worker = !own.engine.is_router() && list.len() > 1;
        parts.push(part(own));
    }
    let process = |part: &Part| {
        part.worker
            .reading
            .as_ref()
            .map(|reading| reading.process.clone())
    };
    server.is_balanced = is_of_one_worker
        || match &parts[..] {
            [only] => is_balanced(probe, process(only)).await,
            _ => false,
        };
    add_up(server, &parts, !list.is_empty());
    Ok(!parts.is_empty())
}

/// A part of the sum would look like the whole.
fn require_named_pages(
    probe: &Probe,
    pages: &[Pages<Part>; 2],
    is_known: bool,
) -> Result<(), Problem> {
    let target = &probe.target;
    let flags = [
        (&target.metrics_urls, "--metrics-url"),
        (&target.prefill_metrics_urls, "--prefill-metrics-url"),
    ];
    for (pool, (named, flag)) in pages.iter().zip(flags) {
        let has_any = pool.iter().any(|fetched| matches!(fetched.page, Ok(Ok(_))));
        if named.is_empty() || is_known && has_any {
            continue;
        }
        for Fetched { url, page, .. } in pool {
            match page {
                Ok(Ok(_)) => {}
                Ok(Err(status)) => {
                    return Err(Problem::input(format!(
                        "{url} has no engine's metrics (HTTP {status}). Give {flag} the workers' addresses, or let a router list them with --discover-workers."
                    )));
                }
                Err(_) => {
                    return Err(Problem::unreachable(format!(
                        "{url} doesn't answer. Check {flag}."
                    )));
                }
            }
        }
    }
    Ok(())
}

async fn is_balanced(probe: &Probe, first_process: Option<String>) -> bool {
    let mut has_changed = false;
    for _ in 0..BALANCER_READINGS {
        let census = census::take(probe).await;
        let mut serving = census
            .workers
            .into_iter()
            .filter(|worker| worker.role() != Role::Prefill);
        let reading = serving.find_map(|worker| worker.reading).or(census.whole);
        has_changed |= reading.is_some_and(|reading| Some(reading.process) != first_process);
    }
    has_changed
}

/// The capacity is the workers' sum, or one's times the router's count, or unknown.
fn add_up(server: &mut ServerInfo, parts: &[Part], has_list: bool) {
    for Part { server: part, .. } in parts {
        server.cache_block_tokens = part.cache_block_tokens.or(server.cache_block_tokens);
        server.speculates |= part.speculates;
        server.has_metrics_by_model |= part.has_metrics_by_model;
        server.facts.extend(part.facts.clone());
        server.flags.extend(part.flags.clone());
    }
    let count = server.pools.serving.max(1);
    let told = Vec::from_iter(parts.iter().filter_map(|part| part.server.capacity.clone()));
    let of_one = server.capacity.take().or(told.first().cloned());
    let limit_of_one = server.running_limit.take();
    if server.is_balanced && !has_list {
        return;
    }
    if count == 1 {
        (server.capacity, server.running_limit) = (of_one, limit_of_one);
        return;
    }
    server.running_limit = limit_of_one
        .filter(|_| has_list)
        .map(|limit| limit.saturating_mul(count));
    server.capacity = if told.len() == count as usize {
        Some(Capacity {
            tokens: told
                .iter()
                .fold(0, |sum, capacity| capacity.tokens.saturating_add(sum)),
            ..told[0].clone()
        })
    } else {
        of_one.filter(|_| has_list).map(|one| Capacity {
            tokens: one.tokens.saturating_mul(count.into()),
            source: format!(
                "one worker's, times the {count} that the router lists: {}",
                one.source
            ),
            ..one
        })
    };
}
