//! The few lines that are shown while a run goes on.

use std::time::Duration;

use tokenswarm_common::result::{Agent, Cell, Phase, Run, Status};
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::{counted, grouped, rough_time};

use crate::document::{millis, number, shown};
use crate::{header, measurements, notes};

/// What was found, who will measure it, and what that will take.
pub fn opening_summary(run: &Run, estimate: Duration) -> Vec<String> {
    let target = &run.target;
    let [limit, capacity] = [
        target.max_context_tokens.map(u64::from),
        target.kv_capacity_tokens,
    ]
    .map(|tokens| tokens.map_or("unknown".into(), grouped));
    let engine = [Some(&target.engine), target.version.as_ref()]
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ");
    let replicas = counted(target.replicas.len() as u64, "replica");
    let mut lines = vec![format!(
        "Server: {} on {engine}, {replicas}; context limit {limit}, KV capacity {capacity}",
        target.model
    )];
    lines.extend(target.simulated.then(|| header::SIMULATED.into()));
    let agent = |agent: &Agent| {
        let (cores, files) = (
            counted(agent.cores.into(), "core"),
            grouped(agent.open_files),
        );
        let most = agent
            .max_streams
            .map(|most| format!(", at most {most} streams"))
            .unwrap_or_default();
        format!(
            "Agent {}: {cores}, {files} files{most}, {} to the server",
            agent.name,
            millis(agent.round_trip_ms)
        )
    };
    lines.extend(run.agents.iter().take(16).map(agent));
    lines.extend(
        run.agents
            .len()
            .checked_sub(16)
            .filter(|more| *more > 0)
            .map(|more| format!("… and {more} more agents")),
    );
    let count =
        |is_it: &dyn Fn(&Cell) -> bool| run.cells.iter().filter(|cell| is_it(cell)).count() as u64;
    let due = |phase| count(&|cell| cell.phase == phase && cell.status == Status::NotRun);
    let rest = [
        (count(&|cell| cell.status.has_run()), "done"),
        (
            count(&|cell| cell.status == Status::OverCapacity),
            "over capacity",
        ),
        (
            count(&|cell| cell.status == Status::OverContext),
            "over context",
        ),
    ];
    let rest: String = rest
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!(", {count} {words}"))
        .collect();
    let (prefills, decodes) = (
        counted(due(Phase::Prefill), "prefill row"),
        counted(due(Phase::Decode), "decode cell"),
    );
    let cells = match &run.workload.name {
        None => format!("{prefills} and {decodes}"),
        Some(_) if run.is_search() => "a search of about 8 probes".into(),
        Some(_) => counted(count(&|cell| cell.status == Status::NotRun), "cell"),
    };
    lines.push(format!(
        "Plan: {cells} to run{rest}; {}",
        header::prompts(&run.workload)
    ));
    lines.extend(run.notes.iter().cloned());
    lines.push(format!(
        "Estimated time: {}, and more if the server is slow to prefill",
        rough_time(estimate)
    ));
    lines.iter().map(|line| one_line(line, 1000)).collect()
}

/// A cell's main figures, and why it isn't valid if it isn't.
pub fn cell_summary(cell: &Cell) -> Vec<String> {
    let ttft = shown(cell.users_ttft(), |ttft| millis(Some(ttft.p50)));
    let figures = match cell.phase {
        _ if cell.measured_s.is_none() => String::new(),
        Phase::Prefill => format!("{} prompt tok/s, TTFT {ttft}", measurements::speed(cell)),
        Phase::Rate | Phase::Replay => {
            format!(
                "{} requests/s, {} tok/s, TTFT {ttft}",
                number(cell.requests_per_s),
                measurements::speed(cell)
            )
        }
        Phase::Decode => {
            format!(
                "{} tok/s, {} a request, TTFT {ttft}",
                measurements::speed(cell),
                number(cell.request_tokens_per_s)
            )
        }
    };
    let missed: Vec<_> = cell
        .slo
        .iter()
        .filter(|objective| objective.holds != Some(true))
        .map(|objective| objective.clause.as_str())
        .collect();
    let slo = cell
        .slo_met
        .map(|is_met| {
            if is_met {
                "; SLO met".into()
            } else {
                format!("; missed {}", missed.join(", "))
            }
        })
        .unwrap_or_default();
    let first = format!(
        "{:<14} {:<14} {figures}{slo}",
        cell.label(),
        cell.status.words()
    )
    .trim_end()
    .to_owned();
    [first]
        .into_iter()
        .chain(notes::faults(cell).map(|fault| format!("    {}", one_line(&fault, 1000))))
        .collect()
}
