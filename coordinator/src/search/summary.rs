//! A finished search, in figures and in sentences.

use tokenswarm_common::result::{Cell, Run, Search, SearchOutcome};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::{self, attained, counted, figure};

use super::step::{Probe, bracket};
use crate::settings::SearchRange;

pub(super) fn of(
    range: SearchRange,
    slo: &Slo,
    run: &Run,
    probes: &[Probe],
    confirmed: Option<usize>,
) -> Search {
    let cells = &run.cells;
    let (low, high) = bracket(probes);
    let (best, failing) = (
        confirmed.map(|place| &cells[place]),
        high.map(|place| &cells[place]),
    );
    let outcome = match (best, failing) {
        (None, _) if low.is_none() => SearchOutcome::NothingPasses,
        (None, _) => SearchOutcome::Unconfirmed,
        (_, None) => SearchOutcome::EverythingPasses,
        (_, Some(failing)) if failing.met_the_fleets_limit() => SearchOutcome::FleetLimited,
        (_, Some(failing)) if failing.has_fault("quota") => SearchOutcome::QuotaLimited,
        _ => SearchOutcome::Found,
    };
    let gave_way = failing.map(gave_way).unwrap_or_default();
    let knee_cell = knee(cells);

    let mut summary = vec![match best {
        Some(best) => format!(
            "{} meets {slo}: {} of {} met every limit, at {} tok/s.",
            load(best),
            attained(best.slo_attainment.unwrap_or(0.0)),
            counted(
                best.requests.map_or(0, |requests| requests.started),
                "request"
            ),
            figure(best.output_tokens_per_s.unwrap_or(0.0)),
        ),
        None if low.is_none() => format!(
            "Nothing meets {slo}, down to {}.",
            failing.map(load).unwrap_or_default()
        ),
        None => format!(
            "Short probes met {slo}, but none with enough requests did, so there is no answer. Raise --duration."
        ),
    }];
    summary.extend(best.filter(|best| !best.status.is_trusted()).map(|best| {
        format!(
            "That cell is {}, so the answer can't be trusted.",
            best.status.words()
        )
    }));
    summary.extend(
        best.filter(|best| !best.shows_its_rate()).map(|_| {
            "That cell was too short to show that the server keeps up. Measure for a longer --duration.".into()
        }),
    );
    summary.extend(best.filter(|best| best.luck(&run.workload) > 1.0).map(|best| {
        format!(
            "Arrivals are random, so the rate that holds for hours may be as low as {}. Four times the requests halve that margin: raise --duration.",
            figure(best.load() / best.luck(&run.workload))
        )
    }));
    summary.extend(failing.map(|failing| {
        format!(
            "At {}, what gave way was {}.",
            load(failing),
            gave_way.join(", ")
        )
    }));
    let few = failing
        .filter(|cell| cell.phase.is_open())
        .and_then(|cell| cell.requests.zip(cell.offered_requests_per_s));
    summary.extend(few.filter(|(requests, _)| requests.started < 100).map(|(requests, offered)| {
        format!(
            "That probe had only {}, which came at {} a second, so the limit may be higher. A longer --duration would tell.",
            counted(requests.started, "request"), figure(offered)
        )
    }));
    summary.extend(match failing {
        Some(failing) if failing.met_the_fleets_limit() => Some(
            "That limit is the fleet's own, and the server may take more. Add agents, or raise --max-in-flight.".into(),
        ),
        Some(failing) if failing.has_fault("quota") => {
            Some("That limit is a quota on the key, and the server may take more.".into())
        }
        None if best.is_some() => Some(format!(
            "Every load passed, so the server may take more. Raise the upper end of --{}.",
            if range.is_rate { "rate" } else { "concurrency" }
        )),
        _ => None,
    });
    summary.extend(knee_cell.map(|place| {
        format!(
            "The knee is at {}: beyond it, latency grows faster than throughput.",
            load(&cells[place])
        )
    }));
    let (best_rate_per_s, best_concurrency) = (
        best.and_then(|best| best.rate_per_s),
        best.and_then(|best| best.concurrency),
    );
    Search {
        outcome,
        best_rate_per_s,
        best_concurrency,
        confirming_cell: confirmed,
        failing_cell: high,
        knee_cell,
        gave_way,
        summary,
    }
}

fn load(cell: &Cell) -> String {
    cell.rate_per_s.map_or_else(
        || format!("a concurrency of {}", cell.streams()),
        |rate| format!("{} requests a second", units::rate(rate)),
    )
}

/// The clauses that were missed, the worst first, and then the checks that failed.
fn gave_way(cell: &Cell) -> Vec<String> {
    let mut missed: Vec<_> = cell
        .slo
        .iter()
        .filter(|objective| objective.holds != Some(true))
        .collect();
    missed.sort_by_key(|objective| std::cmp::Reverse(objective.requests_missed));
    missed
        .into_iter()
        .map(|objective| objective.clause.clone())
        .chain(cell.faults().map(|check| check.name.clone()))
        .collect()
}

/// Kleinrock's power: throughput over latency. Its peak is a knee only if heavier and lighter probes both show less.
fn knee(cells: &[Cell]) -> Option<usize> {
    let power = |cell: &Cell| {
        Some(
            cell.output_tokens_per_s?
                / (cell.users_latency()?.mean / cell.output_tokens_mean.unwrap_or(1.0)),
        )
        .filter(|_| cell.status.is_trusted())
    };
    let trusted = || {
        cells
            .iter()
            .enumerate()
            .filter_map(|(place, cell)| Some((place, power(cell)?, cell.load())))
    };
    let (place, _, peak) = trusted().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (trusted().any(|other| other.2 < peak) && trusted().any(|other| other.2 > peak))
        .then_some(place)
}
