//! What a result shows that its servers can hold, in the demand's unit.

use tokenswarm_common::result::{Cell, Phase, Range, Run, SearchOutcome, Status};
use tokenswarm_common::units::{self, figure};

use super::demand::Demand;

/// Of all the replicas that were measured.
pub(super) struct Capacity<'a> {
    pub(super) cell: &'a Cell,
    pub(super) value: f64,
    pub(super) range: Range,
    pub(super) is_upper_bound: bool,
    pub(super) tokens_per_s_a_unit: f64,
    /// Where it comes from, in sentences.
    pub(super) basis: Vec<String>,
}

/// Whether an untrusted cell is the cause, and the reason with the run that would answer.
type Refusal = (bool, String);

pub(super) fn of<'a>(run: &'a Run, demand: &Demand) -> Result<Capacity<'a>, Refusal> {
    let slo = run.workload.slo.as_deref().unwrap_or("ttft.p99<2s,tpot.p95<50ms");
    let search = |flags: &str| format!("`tokenswarm search --url URL --slo '{slo}'{flags}` would answer");
    let is_users = matches!(demand, Demand::Users { .. });
    if let Demand::Users { context, speed, .. } = demand
        && run.workload.cache == "warm"
        && run.workload.name.is_none()
    {
        return of_warm_matrix(run, *context, *speed).map_err(|(is_untrusted, reason)| {
            (is_untrusted, format!("{reason}. For the real figure, {}", search(" --concurrency 1")))
        });
    }
    let cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.status <= Status::Valid && cell.phase == if is_users { Phase::Decode } else { Phase::Rate })
        .collect();
    let search = search(if is_users { " --concurrency 1" } else { "" });
    let Some(first) = cells.first() else {
        let lacks = if is_users {
            "a fixed number of users"
        } else {
            "given rates; a closed loop slows down with the server, and a warm one leaves out prefill"
        };
        return Err((false, format!("it has no cells at {lacks}. {search}")));
    };
    if cells.iter().any(|cell| (cell.context_tokens, &cell.workload) != (first.context_tokens, &first.workload)) {
        return Err((
            false,
            format!("it has several contexts, and a plan is for one. {search}, with one value of --contexts"),
        ));
    }
    let (cell, above) =
        best(run, &cells).map_err(|(is_untrusted, reason)| (is_untrusted, format!("{reason}. {search}")))?;

    let (load, output) = (
        run.search.as_ref().and_then(|search| search.best_rate_per_s).unwrap_or(cell.load()),
        cell.output_tokens_mean.unwrap_or(cell.max_tokens.into()),
    );
    let prompt = cell.prompt_tokens_mean.unwrap_or(cell.context_tokens.into());
    let held = run
        .workload
        .slo
        .as_ref()
        .map_or("ran without a queue, though no SLO was set".into(), |slo| format!("met {slo}"));
    let mut basis = vec![format!(
        "Cell {} {held}, with {} tokens in and {} out a request.",
        cell.label(),
        figure(prompt),
        figure(output)
    )];
    let is_capped =
        above.is_none() || run.search.as_ref().is_some_and(|search| search.outcome == SearchOutcome::FleetLimited);
    basis.extend(is_capped.then(|| {
        "No heavier load made the server give way, so it may hold more, and the plan may be too large.".into()
    }));
    let lengths = demand.spells().and_then(|spells| spells.lengths);
    if let Some((theirs_in, theirs_out)) = lengths {
        let found = format!("he trace's requests have {} tokens in and {} out", figure(theirs_in), figure(theirs_out));
        if theirs_in > prompt * 1.1 + 8.0 || theirs_out > output * 1.1 {
            return Err((
                false,
                format!(
                    "t{found}, and the measured ones only {} and {}. {search}, with the trace as its --dataset",
                    figure(prompt),
                    figure(output)
                ),
            ));
        }
        basis.push(format!("T{found}."));
    }
    // By chance, the requests that passed may have come more slowly than the rate says.
    let (low, high) =
        (cell.offered_requests_per_s.map_or(load, |offered| offered.min(load)), above.unwrap_or(load).max(load));
    let (scale, tokens_per_s_a_unit) = match demand {
        Demand::Tokens(_) => (output, 1.0),
        Demand::Users { .. } => (1.0, cell.output_tokens_per_s.unwrap_or(0.0) / load),
        _ => (1.0, lengths.map_or(output, |lengths| lengths.1)),
    };
    if low * scale <= 0.0 {
        return Err((false, format!("cell {} carried no load. {search}", cell.label())));
    }
    Ok(Capacity {
        cell,
        value: load * scale,
        range: Range { low: low * scale, high: high * scale },
        is_upper_bound: false,
        tokens_per_s_a_unit,
        basis,
    })
}

/// The heaviest cell that held with all those below it, and the load of the next.
fn best<'a>(run: &'a Run, cells: &[&'a Cell]) -> Result<(&'a Cell, Option<f64>), Refusal> {
    let distrust = |cell: &Cell| (true, format!("cell {} is {}", cell.label(), cell.status.words()));
    if run.is_search() {
        let search = run.search.as_ref().ok_or((false, "its search is unfinished; --resume finishes it".to_owned()))?;
        let at = |place: Option<usize>| run.cells.get(place?);
        let confirming = at(search.confirming_cell).or_else(|| {
            cells.iter().copied().rfind(|cell| cell.rate_per_s.is_some() && cell.rate_per_s == search.best_rate_per_s)
        });
        let cell = confirming.ok_or((false, "its search found no load that meets the SLO".to_owned()))?;
        return if cell.status.is_trusted() {
            Ok((cell, at(search.failing_cell).map(Cell::load)))
        } else {
            Err(distrust(cell))
        };
    }
    let holds = |cell: &Cell| {
        cell.status.is_trusted() && cell.slo_met.unwrap_or(cell.status == Status::Valid) && cell.kept_up()
    };
    let by_load = |a: &&Cell, b: &&Cell| a.load().total_cmp(&b.load());
    let failing = cells.iter().copied().filter(|cell| !holds(cell)).min_by(by_load);
    match cells
        .iter()
        .copied()
        .filter(|cell| failing.is_none_or(|failing| cell.load() < failing.load()))
        .max_by(by_load)
    {
        Some(cell) => Ok((cell, failing.filter(|failing| failing.status.is_trusted()).map(Cell::load))),
        None => Err(failing
            .filter(|cell| cell.status.is_untrusted())
            .map_or((false, "even its lightest cell was too much".into()), distrust)),
    }
}

fn of_warm_matrix(run: &Run, context: Option<u32>, speed: Option<f64>) -> Result<Capacity<'_>, Refusal> {
    let refuse = |reason: String| (false, reason);
    if run.workload.prefix != "unique" {
        return Err(refuse("its streams shared their prompt, and real users don't".into()));
    }
    let (context, speed) = context.zip(speed).ok_or_else(|| {
        refuse("a warm matrix gives a bound on users, if you pass their --context and --user-speed".into())
    })?;
    let decodes = || run.cells.iter().filter(|cell| cell.phase == Phase::Decode && cell.status <= Status::Valid);
    let row = decodes().map(|cell| cell.context_tokens).filter(|row| *row >= context).min();
    let row = row.ok_or_else(|| {
        refuse(format!(
            "it has no row at {} or above; `tokenswarm run --url URL --contexts {context}` would",
            units::tokens(context)
        ))
    })?;
    let cells = || decodes().filter(|cell| cell.context_tokens == row);
    let failing = cells()
        .filter(|cell| cell.status != Status::Valid || cell.request_tokens_per_s < Some(speed))
        .min_by_key(|cell| cell.streams());
    let cell = cells()
        .filter(|cell| cell.streams() > 0 && failing.is_none_or(|failing| cell.streams() < failing.streams()))
        .max_by_key(|cell| cell.streams());
    let cell = cell.ok_or_else(|| match failing.filter(|cell| cell.status.is_untrusted()) {
        Some(cell) => (true, format!("cell {} is {}", cell.label(), cell.status.words())),
        None => refuse(format!("no cell at {} gave each stream {speed} tok/s", units::tokens(row))),
    })?;
    let value = f64::from(cell.streams());
    let high =
        failing.filter(|cell| cell.status.is_trusted()).map_or(value, |failing| f64::from(failing.streams() - 1));
    let basis = vec![
        format!("Cell {} is the largest that gave each stream {speed} tok/s.", cell.label()),
        format!(
            "A warm matrix leaves out prefill, so of the levels measured this is a bound: at most {value} users at {} and {speed} tok/s each.",
            units::tokens(row)
        ),
    ];
    Ok(Capacity {
        cell,
        value,
        range: Range { low: value, high },
        is_upper_bound: true,
        tokens_per_s_a_unit: speed,
        basis,
    })
}
