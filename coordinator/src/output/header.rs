//! All of a result but its cells: the deployment, the agents, and the notes on the whole run.

use std::time::SystemTime;

use tokenswarm_common::api::Task;
use tokenswarm_common::result::{Cell, FORMAT_VERSION, Run, Setup, Status, Workload};
use tokenswarm_common::text::one_line;

use super::resume::resume;
use crate::error::Error;
use crate::plan::Planner;
use crate::target::{self, Deployment, Preflight};

const LONGEST_NOTE: usize = 600;

pub(super) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// A new result with its planned cells, or `earlier` if that may go on.
pub(crate) fn begin(
    deployment: &Deployment,
    planner: &Planner,
    earlier: Option<Run>,
) -> Result<Run, Error> {
    let cells = planner.first_cells()?;
    let fresh = Run {
        format_version: FORMAT_VERSION,
        tool_version: env!("CARGO_PKG_VERSION").into(),
        started_at: Some(now()),
        target: deployment.describe(),
        workload: Workload {
            thinking_switch: deployment.replicas[0].target.thinking_switch(),
            ..planner.describe(&cells)
        },
        setup: setup(deployment),
        notes: notes(deployment, planner, &cells),
        cells,
        ..Run::default()
    };
    match earlier {
        Some(earlier) => resume(
            earlier,
            &fresh,
            planner.next(&fresh).is_some_and(|due| due.plan.may_scale()),
        ),
        None => Ok(fresh),
    }
}

/// The user's `--meta` wins over what the server says, and that over what the GPUs say.
fn setup(deployment: &Deployment) -> Setup {
    let asked = &deployment.settings.setup;
    let mut meta = target::gpus::hardware(deployment);
    for (name, fact) in &deployment.replicas[0].server.facts {
        meta.insert(name.clone(), deployment.quote(fact));
    }
    meta.extend(asked.meta.clone());
    let flags = deployment.replicas[0].server.flags.iter();
    Setup {
        meta,
        server_flags: flags
            .map(|(name, value)| (deployment.quote(name), deployment.quote(value)))
            .collect(),
        ..asked.clone()
    }
}

fn notes(deployment: &Deployment, planner: &Planner, cells: &[Cell]) -> Vec<String> {
    let first = &deployment.replicas[0].server;
    let mut notes = Vec::new();
    if planner.sends_real_text()
        && !deployment.can_forget()
        && deployment.settings.target.api.task() == Task::Generate
    {
        notes.push(
            "This server can't be told to forget a prompt, so each repeat of the file's prompts \
             begins with a mark of its own."
                .into(),
        );
    }
    if cells.iter().all(|cell| cell.status != Status::NotRun) {
        notes.push(
            "No cell fits this server, so nothing is measured. Lower --contexts, --concurrency or \
             --max-tokens."
                .into(),
        );
    }
    if deployment.limits().context.is_none() {
        notes.push("The server doesn't report its context limit; --max-context gives it.".into());
    }
    let mut servers = deployment.replicas.iter().map(|replica| &replica.server);
    if servers.any(|server| server.engine != first.engine || server.version != first.version) {
        notes.push(
            "The replicas differ in their engine or its version; the first one's is shown.".into(),
        );
    }
    if first.is_balanced && first.quirks.worker_list.is_some() {
        notes.push("The router answers /metrics with one worker's, so they aren't used; --discover-workers reads them all.".into());
    } else if first.is_balanced {
        notes.push(
            "A balancer answers /metrics from one replica after another, so they aren't used; \
             --metrics-url names the workers."
                .into(),
        );
    }
    notes.extend(deployment.gpu_mismatch());
    notes.extend_from_slice(planner.file_notes());
    notes.extend(first.notes.iter().map(|note| one_line(note, LONGEST_NOTE)));
    if first.quirks.never_streams {
        notes.push("The server doesn't stream its transcripts, so there is no TTFT.".into());
    }
    let least_output = deployment.limits().least_output;
    if least_output > 1 {
        notes.push(format!(
            "The server takes no cap on output under {least_output}, so prefill rows and \
             shorter replies ask for that many tokens."
        ));
    }
    if deployment.has_metrics_of_one_model() {
        notes.push(
            "The server's metrics are for one model at a time, and the load has several, so \
             they aren't used."
                .into(),
        );
    }
    notes
}

pub(crate) fn add_preflight(run: &mut Run, preflight: Preflight) {
    run.agents.retain(|known| {
        preflight
            .agents
            .iter()
            .all(|agent| agent.name != known.name)
    });
    run.agents.extend(preflight.agents);
    for warning in preflight.warnings {
        add_note(run, warning);
    }
}

pub(crate) fn add_calibration(run: &mut Run, deployment: &Deployment, planner: &Planner) {
    run.target.replicas = deployment.describe_replicas();
    if !planner.sends_real_text()
        && let Some(note) = planner.too_short_note(deployment.calibration.least_tokens())
    {
        add_note(run, note);
    }
}

/// After a cell, agents may have joined, and requests may have gained a field.
pub(crate) fn refresh(run: &mut Run, deployment: &Deployment) {
    for member in deployment.fleet.members() {
        if run
            .agents
            .iter()
            .all(|known| known.name != member.info.name)
        {
            run.agents.push(target::describe_agent(&member.info));
        }
    }
    run.target.replicas = deployment.describe_replicas();
}

/// A resumed run may have it already.
fn add_note(run: &mut Run, note: String) {
    if !run.notes.contains(&note) {
        run.notes.push(note);
    }
}
