//! From the flags to what every kind of run needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tokenswarm_common::address::ServerUrl;
use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::protocol::Target;
use tokenswarm_common::redact;
use tokenswarm_common::result::{CacheMode, Setup};
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::{CellSettings, Length, Prefix, Settings};

use super::kind::Kind;
use super::target::{metrics_urls, reads_metrics, server_urls, target};
use super::{apis, record, refusals, sessions};
use crate::args::{Cache, Run};
use crate::exit::wrong;

pub(crate) fn settings(run: &Run, agents: usize) -> Result<Settings> {
    let Run {
        server, monitoring, ..
    } = run;
    let mut target = target(run)?;
    super::tenants::add(run, &mut target)?;
    let urls = replica_urls(&server.url, server.endpoint)?;
    // The URLs' secrets may stand in --meta or --extra-body too.
    let with_secrets = urls.first().map_or(target.clone(), |url| target.at(url));
    let setup = setup(run, &with_secrets)?;
    let kind = Kind::of(run);
    sessions::check(run)?;
    apis::check(run, kind)?;
    super::tenants::check(run, kind)?;
    refusals::check(run, kind)?;
    super::text::check(run, kind)?;
    let cells = cell_settings(run, kind);
    Ok(Settings {
        urls,
        workload: record::workload(run, kind, &with_secrets, &cells),
        target,
        key_file: server.api_key_file.clone(),
        cells,
        text: None,
        version: server.engine_version.clone(),
        max_context: server.max_context,
        kv_capacity: server.kv_capacity.unwrap_or_default(),
        reads_metrics: reads_metrics(run),
        gpu_urls: metrics_urls(&monitoring.gpu_metrics_url, "--gpu-metrics-url")?,
        gpu_ids: monitoring.gpu_ids.clone(),
        setup,
        agents,
        agent_wait: run.fleet.agent_wait,
        wait_ready: server.wait_ready,
        idle_wait: server.idle_wait,
        traced_streams: monitoring.otel_streams,
        saves_requests: run.results.save_requests,
        dry_run: run.results.dry_run,
    })
}

fn replica_urls(texts: &[String], api: Api) -> Result<Vec<ServerUrl>> {
    let urls = server_urls(texts, "--url")?;
    let mut seen = BTreeSet::new();
    for ServerUrl {
        name: url,
        path,
        query,
        ..
    } in &urls
    {
        // Without a query, a route's ending only shows where the server is.
        let is_completions = path.ends_with("/completions") && !path.ends_with("/chat/completions");
        if query.is_some() && is_completions && api != Api::Completions {
            return Err(wrong(format!(
                "--url {url} is a route for completions. Add --endpoint completions."
            )));
        }
        if !seen.insert(url) {
            return Err(wrong(format!(
                "--url {url} is given twice. Name each replica once."
            )));
        }
    }
    Ok(urls)
}

fn cell_settings(run: &Run, kind: Kind) -> CellSettings {
    let Run { cells, traffic, .. } = run;
    let length = match cells.requests {
        Some(count) => Length::Requests(count.into()),
        None => Length::Timed {
            duration: cells
                .duration
                .or(traffic.stages.as_ref().map(Stages::length)),
            warmup: cells.warmup.0,
        },
    };
    let cache = match cells.cache {
        Some(Cache::Warm) => CacheMode::Warm,
        Some(Cache::Cold) => CacheMode::Cold,
        None if kind == Kind::Matrix || cells.prefix == Prefix::Shared => CacheMode::Warm,
        None => CacheMode::Cold,
    };
    CellSettings {
        contexts: apis::contexts(run, kind),
        batch_sizes: apis::batch_sizes(run),
        images: run.inputs.image_flags(),
        // A batch's results count as one.
        max_tokens: if run.server.endpoint.task() == Task::Pool {
            Some(1)
        } else {
            cells.max_tokens
        },
        respect_eos: cells.respect_eos,
        verifies: run.text.verify,
        takes_any_replies: run.text.any_replies,
        abandon_share: run.text.abandon.unwrap_or(0.0),
        precision: cells.precision,
        has_new_prompts: cells.salt.is_none(),
        length,
        prefix: cells.prefix,
        cache,
        repeats: cells.repeat,
        timeout: cells.timeout,
        slo: traffic.slo.clone(),
        gaps: traffic.arrival.unwrap_or(Gaps::POISSON),
        max_in_flight: traffic.max_in_flight,
    }
}

fn setup(run: &Run, target: &Target) -> Result<Setup> {
    let results = &run.results;
    let hide = |text: &str| target.redact(&redact::command(text));
    Ok(Setup {
        meta: super::meta::meta(&results.meta, hide)?,
        server_flags: BTreeMap::new(),
        launch_command: results.launch_command.as_deref().map(hide),
        replicas: results.replicas,
        gpus_per_replica: results.gpus_per_replica,
    })
}
