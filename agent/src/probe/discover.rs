//! Finds out what stands behind a URL.

use std::time::Instant;

use serde_json::Value;
use tokenswarm_common::protocol::{Capacity, Extension, Problem, ServerInfo, Trial};

use super::scrape::{self, Worker};
use super::{models, trial};
use crate::client::Probe;
use crate::engine::{self, Engine};
use crate::target;

/// Where servers put the context limit in a model's entry.
const LIMIT_FIELDS: [&str; 4] = [
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
];
/// The metrics are read this many more times, to see whether a balancer answers them from different
/// processes.
const BALANCER_READINGS: usize = 3;

pub(crate) async fn discover(mut probe: Probe, trial: Trial) -> Result<ServerInfo, Problem> {
    let models = models::list(&probe).await?;
    let engine = identify(&probe, &models).await?;
    let entry = models::choose(&probe, engine, &models)?;
    probe.target.engine = Some(engine.name().into());
    if let Some(id) = entry["id"].as_str() {
        probe.target.model = Some(id.into());
    }
    probe.target.extensions = engine.extensions().to_vec();
    let began = Instant::now();
    let density = trial::negotiate(&mut probe, trial).await?;
    let short_reply_time = (trial == Trial::Short).then(|| began.elapsed());

    let extensions = probe.target.extensions.clone();
    let mut server = ServerInfo {
        engine: engine.name().into(),
        model: probe.model().into(),
        max_context_tokens: LIMIT_FIELDS
            .iter()
            .find_map(|name| engine::count(&entry[name])),
        simulated: entry["simulated"] == true,
        forces_length: engine.forces_length() && extensions.contains(&Extension::IgnoreEos),
        extensions,
        density,
        first_token_time: short_reply_time,
        ..ServerInfo::default()
    };
    if trial == Trial::LongIfNeeded
        && let Some(times) = trial::times(&probe).await
    {
        server.first_token_time = Some(times.first_token);
        server.token_time = times.token;
    }
    engine.describe(&probe, entry, &mut server).await;
    learn_from_metrics(&probe, &mut server).await?;
    for text in server.version.iter_mut().chain(server.facts.values_mut()) {
        *text = target::quote(&probe.target, text);
    }
    Ok(server)
}

/// By the user's word, or else the models' owner, or else a route that only one engine has.
async fn identify(probe: &Probe, models: &[Value]) -> Result<&'static dyn Engine, Problem> {
    if let Some(asked) = &probe.target.engine {
        return engine::named(asked)
            .ok_or_else(|| Problem::input(format!("this agent knows no engine \"{asked}\"")));
    }
    for engine in engine::ALL {
        if let Some(owner) = engine.owner()
            && models.iter().any(|model| model["owned_by"] == owner)
        {
            return Ok(engine);
        }
    }
    for engine in engine::ALL {
        if engine.is_behind(probe).await {
            return Ok(engine);
        }
    }
    Ok(engine::OTHER)
}

async fn learn_from_metrics(probe: &Probe, server: &mut ServerInfo) -> Result<(), Problem> {
    let workers = match scrape::workers(probe).await {
        Ok(workers) => workers,
        Err(_) if probe.target.metrics_urls.is_empty() => return Ok(()),
        Err(problem) => {
            return Err(Problem::new(
                problem.kind,
                format!("{}. Check --metrics-url.", problem.message),
            ));
        }
    };
    let mut capacities = Vec::new();
    for worker in &workers {
        let mut part = ServerInfo {
            max_context_tokens: server.max_context_tokens,
            ..ServerInfo::default()
        };
        worker.engine.learn(&worker.page, &mut part);
        server.cache_block_tokens = part.cache_block_tokens.or(server.cache_block_tokens);
        server.speculates |= part.speculates;
        server.facts.extend(part.facts);
        capacities.push(part.capacity);
    }

    // Where there are several workers, the limits that one of them gave would pass for the whole.
    server.is_balanced = is_balanced(probe, &workers).await;
    if server.is_balanced || workers.len() > 1 {
        server.capacity = None;
        server.running_limit = None;
    }
    if !server.is_balanced && server.capacity.is_none() {
        server.capacity = total_capacity(capacities);
    }
    Ok(())
}

async fn is_balanced(probe: &Probe, workers: &[Worker]) -> bool {
    let first_process = scrape::total(workers).process;
    let mut has_changed = false;
    for _ in 0..BALANCER_READINGS {
        has_changed |= scrape::scrape(probe)
            .await
            .is_ok_and(|again| again.process != first_process);
    }
    has_changed
}

/// None unless every worker tells its own.
fn total_capacity(capacities: Vec<Option<Capacity>>) -> Option<Capacity> {
    let capacities: Vec<Capacity> = capacities.into_iter().collect::<Option<_>>()?;
    Some(Capacity {
        tokens: capacities.iter().map(|capacity| capacity.tokens).sum(),
        ..capacities.first()?.clone()
    })
}
