//! The few lines that are shown while a run goes on.

use std::time::Duration;

use tokenswarm_common::result::{Agent, Cell, Phase, Run, Status, Target};
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::{counted, grouped, rough_time};

use super::{header, measurements, notes};
use crate::document::{median, millis, number};

const MOST_AGENTS: usize = 16;
const LONGEST_LINE: usize = 1000;

/// What was found, who will measure it, and what that will take.
pub fn opening_summary(
    run: &Run,
    estimate: Duration,
    with_precision: Option<Duration>,
) -> Vec<String> {
    let mut lines = vec![server(&run.target)];
    if run.target.simulated {
        lines.push(header::SIMULATED.into());
    }
    lines.extend(run.agents.iter().take(MOST_AGENTS).map(agent));
    if run.agents.len() > MOST_AGENTS {
        lines.push(format!(
            "… and {} more agents",
            run.agents.len() - MOST_AGENTS
        ));
    }
    lines.push(plan(run));
    lines.extend_from_slice(&run.notes);
    lines.push(format!(
        "Estimated time: {}, and more if the server is slow to prefill",
        rough_time(estimate)
    ));
    if run.workload.slo.is_some()
        && !run.is_search()
        && !run.workload.asked.contains_key("duration")
    {
        lines.push("Without --duration, a mix or a rate runs on until its SLO is decided, for up to 10 minutes, or 20 if it is slow.".into());
    }
    if let Some(time) = with_precision {
        lines.push(format!(
            "With --precision 1% it would take about {}.",
            rough_time(time)
        ));
    }
    lines
        .iter()
        .map(|line| one_line(line, LONGEST_LINE))
        .collect()
}

fn server(target: &Target) -> String {
    let mut engine = target.engine.clone();
    if let Some(version) = &target.version {
        engine += &format!(" {version}");
    }
    let replicas = match target.workers {
        Some(workers) => workers.to_string(),
        None => counted(target.replicas.len() as u64, "replica"),
    };
    let limit = target.max_context_tokens.map_or("unknown".into(), grouped);
    let capacity = target.kv_capacity_tokens.map_or("unknown".into(), grouped);
    format!(
        "Server: {} on {engine}, {replicas}; context limit {limit}, KV capacity {capacity}",
        target.model
    )
}

fn agent(agent: &Agent) -> String {
    let mut limits = format!(
        "{}, {} files",
        counted(agent.cores.into(), "core"),
        grouped(agent.open_files)
    );
    if let Some(most) = agent.max_streams {
        limits += &format!(", at most {most} streams");
    }
    format!(
        "Agent {}: {limits}, {} to the server",
        agent.name,
        millis(agent.round_trip_ms)
    )
}

fn plan(run: &Run) -> String {
    let count =
        |is_it: &dyn Fn(&Cell) -> bool| run.cells.iter().filter(|cell| is_it(cell)).count() as u64;
    let with = |status| count(&|cell| cell.status == status);
    let due = |phase| count(&|cell| cell.phase == phase && cell.status == Status::NotRun);
    let cells = if run.workload.is_matrix() {
        format!(
            "{} and {}",
            counted(due(Phase::Prefill), "prefill row"),
            counted(due(Phase::Decode), "decode cell")
        )
    } else if run.is_profile() {
        "a profile of about 8 cells".into()
    } else if run.is_search() {
        "a search of about 8 probes".into()
    } else {
        counted(with(Status::NotRun), "cell")
    };

    let mut line = format!("Plan: {cells} to run");
    let others = [
        (count(&|cell| cell.status.has_run()), "done"),
        (with(Status::OverCapacity), "over capacity"),
        (with(Status::OverContext), "over context"),
    ];
    for (count, words) in others {
        if count > 0 {
            line += &format!(", {count} {words}");
        }
    }
    format!("{line}; {}", header::prompts(&run.workload))
}

/// A cell's main figures, and why it isn't valid if it isn't.
pub fn cell_summary(cell: &Cell) -> Vec<String> {
    let first = format!(
        "{:<14} {:<14} {}{}",
        cell.label(),
        cell.status.words(),
        main_figures(cell),
        slo(cell)
    );
    let mut lines = vec![first.trim_end().to_owned()];
    if cell.partial {
        lines[0] += "; stopped early";
    }
    for class in cell.tenants() {
        let line = format!(
            "    {}: {}{}",
            class.name.as_deref().unwrap_or_default(),
            main_figures(class),
            slo(class)
        );
        lines.push(one_line(&line, LONGEST_LINE));
    }
    for fault in notes::faults(cell) {
        lines.push(format!("    {}", one_line(&fault, LONGEST_LINE)));
    }
    lines
}

fn main_figures(cell: &Cell) -> String {
    if cell.measured_s.is_none() || cell.has_tenants {
        return String::new();
    }
    if cell.ttft_ms.is_none() && cell.latency_ms.is_some() || cell.audio_seconds_per_s.is_some() {
        let (work, unit) = cell.work().unzip();
        return format!(
            "{} {}, latency {}",
            number(work),
            unit.unwrap_or("requests/s"),
            median(cell.users_latency())
        );
    }
    let speed = measurements::speed(cell);
    let ttft = median(cell.users_ttft());
    match cell.phase {
        Phase::Prefill => format!("{speed} prompt tok/s, TTFT {ttft}"),
        Phase::Decode => format!(
            "{speed} tok/s, {} tok/s a stream, TTFT {ttft}",
            number(cell.users_speed())
        ),
        Phase::Rate | Phase::Replay => format!(
            "{} requests/s, {speed} tok/s, TTFT {ttft}",
            number(cell.requests_per_s)
        ),
    }
}

fn slo(cell: &Cell) -> String {
    match cell.slo_met {
        None => String::new(),
        Some(true) => "; SLO met".into(),
        Some(false) => {
            let (outcome, holds) = if cell.is_slo_undecided() {
                ("undecided:", None)
            } else {
                ("missed", Some(false))
            };
            let objectives = cell.slo.iter().filter(|objective| objective.holds == holds);
            let clauses: Vec<_> = objectives.map(|objective| objective.name()).collect();
            format!("; {outcome} {}", clauses.join(", "))
        }
    }
}
