//! A run from its survey of the server to its last cell.

use std::time::{Duration, SystemTime};

use tokenswarm_common::result::{Cell, FORMAT_VERSION, Phase, Run, Status, Workload};

use crate::cell::Bench;
use crate::diagnosis::diagnose;
use crate::error::Error;
use crate::estimate::{prefill_s, time_left};
use crate::fleet::Fleet;
use crate::muster::muster;
use crate::plan::{max_tokens, plan};
use crate::progress::Progress;
use crate::recipe::{Brief, Cookbook};
use crate::resume::resume;
use crate::script::Script;
use crate::search;
use crate::settings::{KvCapacity, Length, Settings};
use crate::site::Site;
use crate::store::Store;

/// How long a server that was lost is waited for, unless `--wait-ready` says.
const SERVER_WAIT: Duration = Duration::from_secs(120);

/// Runs a matrix. The result lives here and not in the future, so dropping that stops the load and loses nothing.
pub struct Runner<'a> {
    pub fleet: &'a Fleet,
    pub settings: &'a Settings,
    pub store: &'a Store,
    pub observe: &'a dyn Fn(Progress),
    /// None until the plan has been saved.
    pub result: Option<Run>,
}

impl Runner<'_> {
    /// Runs every cell, or those that `earlier` lacks.
    #[tracing::instrument(name = "run", skip_all)]
    pub async fn run(&mut self, earlier: Option<Run>) -> Result<(), Error> {
        let Self {
            fleet,
            settings,
            store,
            observe,
            ..
        } = *self;
        let mut site = Site::survey(fleet, settings).await?;
        let hardware = crate::gpu::survey(&mut site).await?;
        let script = Script::of(settings, &site.limits())?;
        let mut run = begin(&site, script.as_ref())?;
        run.setup.meta = hardware.into_iter().chain(run.setup.meta).collect();
        if let Some(earlier) = earlier {
            run = resume(earlier, &run)?;
        }
        let is_due = |cell: &&Cell| cell.status == Status::NotRun;
        let (agents, warnings) = muster(
            &site,
            run.cells
                .iter()
                .filter(is_due)
                .map(Cell::streams)
                .max()
                .unwrap_or(0),
        )
        .await?;
        run.agents
            .retain(|known| agents.iter().all(|agent| agent.name != known.name));
        run.agents.extend(agents);
        run.notes.extend(
            warnings
                .into_iter()
                .filter(|warning| !run.notes.contains(warning))
                .collect::<Vec<_>>(),
        );
        let replay = Duration::from_nanos(script.as_ref().map_or(0, |script| script.span_ns));
        observe(Progress::Planned {
            run: &run,
            estimate: time_left(&settings.matrix, &run.cells, replay),
        });
        if settings.dry_run {
            run.stopped = Some("a dry run sends no load".into());
            return store.save(self.result.insert(run));
        }

        site.is_mustered = true;
        size_prompts(&mut site, script.as_ref(), &mut run).await?;
        run.target.replicas = site.describe().replicas;
        store.save(&run)?;
        let run = self.result.insert(run);
        let mut bench = Bench::new(
            site,
            Cookbook {
                workload: run.workload.clone(),
                script,
            },
            store,
            observe,
        );
        while let Some(index) = run
            .cells
            .iter()
            .position(|cell| cell.status == Status::NotRun)
        {
            let done = run
                .cells
                .iter()
                .filter(|cell| cell.status.has_run())
                .count();
            let (of, left) = (
                done + run.cells.iter().filter(is_due).count(),
                time_left(&settings.matrix, &run.cells, replay),
            );
            observe(Progress::Began {
                cell: &run.cells[index],
                done,
                of,
                left,
            });
            bench
                .site
                .verify(settings.wait_ready.unwrap_or(SERVER_WAIT))
                .await?;
            let length = search::length(&settings.matrix, &run.cells[index], &run.cells);
            let brief = Brief {
                length,
                prefill_s: prefill_s(&run.cells, run.cells[index].context_tokens),
                is_first: done == 0,
            };
            let cell = &mut run.cells[index];
            match bench.run(index, cell, brief).await {
                // The next turn waits for it.
                Err(Error::Unreachable(_)) if cell.void_attempts.len() < 8 => {
                    cell.void_attempts
                        .push("the server was lost before the load began".into());
                    continue;
                }
                result => result?,
            }
            match settings.matrix.search.zip(settings.matrix.slo.as_ref()) {
                Some((range, slo)) => search::go_on(range, slo, run),
                None => end_row(&bench.site, &mut run.cells, index),
            }
            let late: Vec<_> = fleet
                .members()
                .iter()
                .map(|member| member.describe())
                .filter(|agent| run.agents.iter().all(|known| known.name != agent.name))
                .collect();
            run.agents.extend(late);
            run.target.replicas = bench.site.describe().replicas;
            run.diagnosis = diagnose(run);
            store.save(run)?;
            observe(Progress::Ended {
                run,
                cell: &run.cells[index],
            });
        }
        // A run that ends with its server gone stays open, so that its failed cells can be resumed.
        if run.cells.iter().any(|cell| cell.has_fault("server")) {
            bench
                .site
                .verify(settings.wait_ready.unwrap_or(SERVER_WAIT))
                .await?;
        }
        (run.complete, run.finished_at) = (true, Some(now()));
        store.save(run)
    }

    /// Records why the run ended early.
    pub fn stop(&mut self, reason: &str) -> Result<(), Error> {
        let Some(run) = &mut self.result else {
            return Ok(());
        };
        run.stopped = Some(reason.into());
        self.store.save(run)
    }
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

async fn size_prompts(
    site: &mut Site<'_>,
    script: Option<&Script<'_>>,
    run: &mut Run,
) -> Result<(), Error> {
    if script.is_some_and(Script::is_real_text) {
        return Ok(());
    }
    let (limits, is_fixed) = (
        site.limits(),
        script.is_none() || !site.settings.matrix.contexts.is_empty(),
    );
    let due = run
        .cells
        .iter()
        .filter(|cell| is_fixed && cell.status == Status::NotRun);
    let sizes: std::collections::BTreeSet<_> = due.map(|cell| limits.prompt_tokens(cell)).collect();
    tracing::info!("sizing the prompts");
    site.calibrate(&Vec::from_iter(sizes), script.is_some())
        .await?;
    run.notes.extend(
        script
            .and_then(|script| script.lengthened(site.least_tokens()))
            .filter(|note| !run.notes.contains(note)),
    );
    Ok(())
}

fn begin(site: &Site, script: Option<&Script>) -> Result<Run, Error> {
    let (
        Settings {
            matrix,
            target,
            workload,
            setup,
            ..
        },
        limits,
    ) = (site.settings, site.limits());
    let first = &site.replicas[0].server;
    let mut setup = setup.clone();
    setup.meta = first.facts.clone().into_iter().chain(setup.meta).collect();
    let (duration_s, requests) = match matrix.length {
        _ if script.is_some_and(|script| script.span_ns > 0) => (None, None),
        Length::Timed { duration, .. } => (Some(duration.as_secs_f64()), None),
        Length::Requests(count) => (None, Some(count)),
    };
    let is_mixed = site.replicas.iter().any(|replica| {
        (&replica.server.engine, &replica.server.version) != (&first.engine, &first.version)
    });
    if let Some(cap) = matrix
        .max_in_flight
        .filter(|cap| (*cap as usize) < site.replicas.len())
    {
        return Err(Error::Input(format!(
            "--max-in-flight {cap} leaves a replica without load. Give at least one for each."
        )));
    }
    let cells = script.map_or_else(|| plan(matrix, &limits), |script| script.cells(&limits))?;
    let notes = [
        (
            script.is_some_and(Script::is_real_text) && !site.can_forget(),
            "This server can't be told to forget a prompt, so one that is sent again may be served from its cache.",
        ),
        (
            cells.iter().all(|cell| cell.status != Status::NotRun),
            "No cell fits this server, so nothing is measured. Lower --contexts, --concurrency or --max-tokens.",
        ),
        (
            limits.context.is_none(),
            "The server doesn't tell its context limit; --max-context gives it.",
        ),
        (
            is_mixed,
            "The replicas differ in their engine or its version; the first one's is shown.",
        ),
        (
            first.is_balanced,
            "A balancer answers /metrics from one replica after another, so they aren't used; --metrics-url names the workers.",
        ),
    ];
    Ok(Run {
        format_version: FORMAT_VERSION,
        tool_version: env!("CARGO_PKG_VERSION").into(),
        started_at: Some(now()),
        target: site.describe(),
        workload: Workload {
            endpoint: if target.completions {
                "completions"
            } else {
                "chat"
            }
            .into(),
            prefix: matrix.prefix.to_string(),
            cache: if matrix.is_cold { "cold" } else { "warm" }.into(),
            duration_s,
            requests,
            max_tokens: script
                .and(cells.first())
                .map_or(max_tokens(matrix, &limits), |cell| cell.max_tokens),
            name: script.map(|script| script.name().into()),
            slo: matrix.slo.as_ref().map(ToString::to_string),
            respect_eos: matrix.respect_eos,
            ..workload.clone()
        },
        setup,
        cells,
        notes: notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note.into())
            .chain(crate::gpu::mismatch(site))
            .chain(script.iter().flat_map(|script| script.notes.clone()))
            .collect(),
        ..Run::default()
    })
}

/// Where the capacity is unknown or only bounded, a row ends at its first cell that the server can't hold.
fn end_row(site: &Site, cells: &mut [Cell], index: usize) {
    let last = cells[index].clone();
    let was_refused = last
        .failures
        .iter()
        .any(|failure| failure.cause == "refused");
    let was_preempted = last
        .server
        .as_ref()
        .is_some_and(|server| server.preemptions > Some(0.0));
    let was_queued = last.has_fault("queue");
    let ends = site
        .replicas
        .iter()
        .any(|replica| match site.capacity(replica) {
            Some(capacity) => capacity.upper_bound && (was_refused || was_preempted),
            None => was_refused || was_queued,
        });
    if ends
        && last.phase == Phase::Decode
        && last.workload.is_none()
        && site.settings.kv_capacity != KvCapacity::Unlimited
    {
        let is_later = |cell: &&mut Cell| {
            (cell.phase, cell.context_tokens, cell.repeat, cell.status)
                == (last.phase, last.context_tokens, last.repeat, Status::NotRun)
        };
        for cell in cells[index..].iter_mut().filter(is_later) {
            cell.status = Status::OverCapacity;
            cell.notes.push(format!("The KV capacity isn't known, and the server couldn't hold {}. --kv-capacity none runs the cell anyway.", last.label()));
        }
    }
}
