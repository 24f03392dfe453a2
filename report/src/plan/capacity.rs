//! What a result shows that its servers can hold, in the demand's unit.

use tokenswarm_common::result::{Cell, Phase, Range, Run, Status};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::{self, counted, figure, percent};

use super::demand::Demand;

/// Of all the replicas that were measured.
pub(super) struct Capacity<'a> {
    pub(super) cell: &'a Cell,
    pub(super) value: f64,
    pub(super) range: Range,
    pub(super) is_upper_bound: bool,
    /// No heavier load made the server give way, so the range's high end is none.
    pub(super) may_hold_more: bool,
    pub(super) tokens_per_s_a_unit: f64,
    /// Where it comes from, in sentences.
    pub(super) basis: Vec<String>,
}

pub(super) struct Refusal {
    /// An untrusted cell is the cause.
    pub(super) is_untrusted: bool,
    /// With the run that would answer.
    pub(super) reason: String,
}

fn refuse(reason: impl Into<String>) -> Refusal {
    Refusal {
        is_untrusted: false,
        reason: reason.into(),
    }
}

fn distrust(cell: &Cell) -> Refusal {
    Refusal {
        is_untrusted: true,
        reason: format!("cell {} is {}", cell.label(), cell.status.words()),
    }
}

impl Refusal {
    fn and(self, remedy: &str) -> Self {
        Self {
            reason: format!("{}. {remedy}", self.reason),
            ..self
        }
    }
}

pub(super) fn of<'a>(run: &'a Run, demand: &Demand) -> Result<Capacity<'a>, Refusal> {
    let slo = run
        .workload
        .slo
        .as_deref()
        .unwrap_or("ttft.p99<2s,tpot.p95<50ms");
    let search =
        |flags: &str| format!("`tokenswarm search --url URL --slo '{slo}'{flags}` would answer");
    if run.is_search() && run.search.is_none() {
        return Err(refuse(
            "its search is unfinished. `tokenswarm run --resume DIR` finishes it",
        ));
    }
    let is_users = matches!(demand, Demand::Users { .. });
    if let Demand::Users { context, speed, .. } = demand
        && run.workload.cache == "warm"
        && run.workload.name.is_none()
    {
        return of_warm_matrix(run, *context, *speed).map_err(|refusal| {
            refusal.and(&format!(
                "For the real figure, {}",
                search(" --concurrency 1")
            ))
        });
    }
    let cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| {
            cell.status.has_run()
                && cell.phase == if is_users { Phase::Decode } else { Phase::Rate }
        })
        .collect();
    let search = search(if is_users { " --concurrency 1" } else { "" });
    let Some(first) = cells.first() else {
        let lacks = if is_users {
            "a fixed number of users"
        } else if run.cells.iter().any(|cell| cell.phase == Phase::Replay) {
            "given rates; a replay's rate varies"
        } else {
            "given rates; a closed loop slows down with the server, and a warm one leaves out prefill"
        };
        return Err(refuse(format!("it has no cells at {lacks}. {search}")));
    };
    if cells.iter().any(|cell| {
        (cell.context_tokens, &cell.workload) != (first.context_tokens, &first.workload)
    }) {
        return Err(refuse(format!(
            "it has several contexts, and a plan is for one. {search}, with one value of --contexts"
        )));
    }
    if run.workload.prefix == "shared" {
        return Err(refuse(format!(
            "its requests all had one cached prompt, so it leaves out prefill. {search}"
        )));
    }
    let (cell, failing) = best(run, &cells).map_err(|refusal| refusal.and(&search))?;
    if !cell.shows_its_rate() {
        return Err(refuse(format!(
            "cell {} was too short to show that the server keeps up: it completed {} requests a second. {search}",
            cell.label(),
            figure(cell.requests_per_s.unwrap_or(0.0))
        )));
    }
    let above = failing
        .filter(|cell| is_servers_limit(cell))
        .map(|cell| cell.load() * cell.luck(&run.workload));
    let (load, output) = (
        run.search
            .as_ref()
            .and_then(|search| search.best_rate_per_s)
            .unwrap_or(cell.load()),
        output_tokens(cell),
    );
    let prompt = cell
        .prompt_tokens_mean
        .unwrap_or(cell.context_tokens.into());
    let held = run
        .workload
        .slo
        .as_ref()
        .map_or("ran without a queue, though no SLO was set".into(), |slo| {
            format!("met {slo}")
        });
    let mut basis = vec![format!(
        "Cell {} {held}, with {} tokens in and {} out a request.",
        cell.label(),
        figure(prompt),
        figure(output)
    )];
    let needed = run
        .workload
        .slo
        .as_deref()
        .and_then(|slo| Slo::parse(slo).ok())
        .map(|slo| slo.requests_needed());
    basis.extend(
        needed
            .zip(cell.requests)
            .filter(|(needed, requests)| requests.started < *needed)
            .map(|(needed, requests)| {
                format!(
                    "It had {}, and it takes {needed} to be sure of that SLO.",
                    counted(requests.started, "request")
                )
            }),
    );
    basis.extend(
        cell.output_tokens_estimated
            .as_ref()
            .map(|how| format!("Its tokens are estimated: {how}.")),
    );
    basis.extend(
        cell.cached_share
            .filter(|share| *share >= 0.05)
            .map(|share| format!("{} of its prompts' tokens were cached.", percent(share))),
    );
    basis.extend(above.is_none().then(|| may_hold_more(failing)));
    if let Demand::Users { context, speed, .. } = demand {
        if let Some(context) = context.filter(|context| f64::from(*context) > prompt * 1.1) {
            return Err(refuse(format!(
                "its prompts had only {} tokens. {search}, with --contexts {context}",
                figure(prompt)
            )));
        }
        if let Some(speed) = speed.filter(|speed| cell.request_tokens_per_s < Some(*speed)) {
            return Err(refuse(format!(
                "cell {} gave each user under {speed} tok/s. {search}, with tpot.p50<{}ms in its SLO",
                cell.label(),
                figure(1000.0 / speed)
            )));
        }
    }
    let lengths = demand.spells().and_then(|spells| spells.lengths);
    if let Some(lengths) = lengths {
        let [theirs_in, theirs_out] = lengths.at_peak;
        if theirs_in > prompt * 1.1 + 8.0 || theirs_out > output * 1.1 {
            let found = format!(
                "the trace's heaviest spells weigh as much as its peak rate with {} tokens in and {} out",
                figure(theirs_in),
                figure(theirs_out)
            );
            return Err(refuse(format!(
                "{found}, and the measured requests had only {} and {}. {search}, with --contexts {theirs_in:.0} --max-tokens {theirs_out:.0}",
                figure(prompt),
                figure(output)
            )));
        }
        basis.push(format!(
            "No spell of the trace weighs more than its peak rate with {} tokens in and {} out.",
            figure(theirs_in),
            figure(theirs_out)
        ));
    }
    let (low, high) = (
        load / cell.luck(&run.workload),
        above.unwrap_or(load).max(load),
    );
    let (scale, tokens_per_s_a_unit) = match demand {
        Demand::Tokens(_) => (output, 1.0),
        Demand::Users { .. } => (1.0, cell.output_tokens_per_s.unwrap_or(0.0) / load),
        _ => (1.0, lengths.map_or(output, |lengths| lengths.mean_output)),
    };
    if low * scale <= 0.0 {
        return Err(refuse(format!(
            "cell {} carried no load. {search}",
            cell.label()
        )));
    }
    Ok(Capacity {
        cell,
        value: load * scale,
        range: Range {
            low: low * scale,
            high: high * scale,
        },
        is_upper_bound: false,
        may_hold_more: above.is_none(),
        tokens_per_s_a_unit,
        basis,
    })
}

/// Without the server's count, the requests' length follows from the cell's two rates. Replies may be shorter than asked.
fn output_tokens(cell: &Cell) -> f64 {
    let (asked, served) = (
        f64::from(cell.max_tokens),
        cell.requests_per_s.filter(|served| *served > 0.0),
    );
    let implied = cell
        .output_tokens_per_s
        .zip(served)
        .map(|(tokens, requests)| asked.min(tokens / requests));
    cell.output_tokens_mean.or(implied).unwrap_or(asked)
}

fn is_servers_limit(failing: &Cell) -> bool {
    failing.status.is_trusted() && !failing.met_the_fleets_limit() && !failing.has_fault("quota")
}

fn may_hold_more(failing: Option<&Cell>) -> String {
    let why = failing.map_or("No heavier load made the server give way".into(), |cell| {
        let what = match cell.status {
            status if status.is_untrusted() => {
                format!("is {} and should be run again", status.words())
            }
            _ if cell.has_fault("quota") => "met a quota on the key".into(),
            _ => "met the cap on requests in flight".into(),
        };
        format!("The next cell, {}, {what}", cell.label())
    });
    format!("{why}. So the server may hold more, and the plan may be too large.")
}

/// The heaviest cell that held with all those below it, and the next.
fn best<'a>(run: &'a Run, cells: &[&'a Cell]) -> Result<(&'a Cell, Option<&'a Cell>), Refusal> {
    if let Some(search) = &run.search {
        let cell = run
            .confirming_cell()
            .ok_or_else(|| refuse("its search found no load that meets the SLO"))?;
        let failing = search.failing_cell.and_then(|place| run.cells.get(place));
        return if cell.status.is_trusted() {
            Ok((cell, failing))
        } else {
            Err(distrust(cell))
        };
    }
    let holds = |cell: &Cell| {
        cell.status.is_trusted()
            && cell.slo_met.unwrap_or(cell.status == Status::Valid)
            && cell.kept_up()
    };
    let by_load = |a: &&Cell, b: &&Cell| a.load().total_cmp(&b.load());
    let failing = cells
        .iter()
        .copied()
        .filter(|cell| !holds(cell))
        .min_by(by_load);
    match cells
        .iter()
        .copied()
        .filter(|cell| failing.is_none_or(|failing| cell.load() < failing.load()))
        .max_by(|a, b| {
            a.shows_its_rate()
                .cmp(&b.shows_its_rate())
                .then(by_load(a, b))
        }) {
        Some(cell) => Ok((cell, failing)),
        None => Err(failing
            .filter(|cell| cell.status.is_untrusted())
            .map_or_else(|| refuse("even its lightest cell was too much"), distrust)),
    }
}

fn of_warm_matrix(
    run: &Run,
    context: Option<u32>,
    speed: Option<f64>,
) -> Result<Capacity<'_>, Refusal> {
    if run.workload.prefix != "unique" {
        return Err(refuse(
            "its streams shared their prompt, and real users don't",
        ));
    }
    let (context, speed) = context.zip(speed).ok_or_else(|| {
        refuse("a warm matrix gives a bound on users, if you pass their --context and --user-speed")
    })?;
    let decodes = || {
        run.cells
            .iter()
            .filter(|cell| cell.phase == Phase::Decode && cell.status.has_run())
    };
    let row = decodes()
        .map(|cell| cell.context_tokens)
        .filter(|row| *row >= context)
        .min();
    let row = row.ok_or_else(|| {
        refuse(format!(
            "it has no row at {} or above; `tokenswarm run --url URL --contexts {context}` would",
            units::tokens(context)
        ))
    })?;
    let cells = || decodes().filter(|cell| cell.context_tokens == row);
    let failing = cells()
        .filter(|cell| {
            cell.status != Status::Valid
                || cell.slo_met == Some(false)
                || cell.request_tokens_per_s < Some(speed)
        })
        .min_by_key(|cell| cell.streams());
    let cell = cells()
        .filter(|cell| {
            cell.streams() > 0 && failing.is_none_or(|failing| cell.streams() < failing.streams())
        })
        .max_by_key(|cell| cell.streams());
    let cell = cell.ok_or_else(|| match failing.filter(|cell| cell.status.is_untrusted()) {
        Some(cell) => distrust(cell),
        None => refuse(format!(
            "no cell at {} gave each stream {speed} tok/s within any SLO",
            units::tokens(row)
        )),
    })?;
    let value = f64::from(cell.streams());
    let too_large = run.cells.iter().filter(|over| {
        over.status == Status::OverCapacity
            && over.context_tokens == row
            && over.streams() > cell.streams()
    });
    let too_many = failing
        .filter(|cell| is_servers_limit(cell))
        .into_iter()
        .chain(too_large)
        .map(Cell::streams)
        .min();
    let high = too_many.map(|streams| f64::from(streams - 1));
    let slo = run
        .workload
        .slo
        .as_ref()
        .map(|slo| format!(" and met {slo}"))
        .unwrap_or_default();
    let mut basis = vec![
        format!(
            "Cell {} is the largest that gave each stream {speed} tok/s{slo}.",
            cell.label()
        ),
        format!(
            "A warm matrix leaves out prefill, so of the levels measured this is a bound: at most {value} users at {} and {speed} tok/s each.",
            units::tokens(row)
        ),
    ];
    basis.extend((row > context).then(|| {
        format!(
            "It has no row at {}, where the bound would be higher: --contexts {context} measures it.",
            units::tokens(context)
        )
    }));
    basis.extend(high.is_none().then(|| match failing {
        None => "No larger level was run. A higher --concurrency may raise the bound, and lower the plan.".into(),
        _ => may_hold_more(failing),
    }));
    Ok(Capacity {
        cell,
        value,
        range: Range {
            low: value,
            high: high.unwrap_or(value),
        },
        is_upper_bound: true,
        may_hold_more: high.is_none(),
        tokens_per_s_a_unit: speed,
        basis,
    })
}
