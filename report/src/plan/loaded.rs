//! The capacity that a search or a series of loads shows, with prefill included.

use tokenswarm_common::result::{Cell, Phase, Range, Run, SHARED_PREFIX, Status};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::{counted, figure, percent};

use super::capacity::{
    Capacity, Refusal, distrust, is_servers_limit, is_undecided, may_hold_more, refuse, undecided,
};
use super::demand::{Demand, Work};
use super::periods::Lengths;
use super::remedy::remedy;

/// The demand's requests may be this many times as long as the measured ones, and a chat template
/// longer.
const LONGER: f64 = 1.1;
const TEMPLATE_TOKENS: f64 = 8.0;
/// A smaller cached share is the chat template.
const NOTABLE_CACHED_SHARE: f64 = 0.05;
const OTHER_UNITS: &str = "Give the demand in requests, such as 400/s; for embeddings and rerank also in inputs/s or \
     input-tok/s, and for transcriptions in audio-s/s";

pub(super) fn capacity<'a>(run: &'a Run, demand: &Demand) -> Result<Capacity<'a>, Refusal> {
    let remedy = remedy(run, demand);
    let cells = usable_cells(run, demand, &remedy)?;
    let Edge { held: cell, failed } = edge(run, &cells).map_err(|refusal| refusal.and(&remedy))?;
    if !cell.shows_its_rate() {
        return Err(refuse(format!(
            "cell {} was too short to show that the server keeps up: it completed {} requests a \
             second. {remedy}",
            cell.label(),
            figure(cell.requests_per_s.unwrap_or(0.0))
        )));
    }
    require_like_requests(cell, demand, &remedy)?;

    let limit = failed.filter(|cell| is_servers_limit(cell));
    let Range { low, high } = loads_held(run, cell, limit);

    let mut basis = describe(run, cell);
    if low < cell.load() {
        basis.push(format!(
            "Its random arrivals may have been kind, so the plan counts on only {}.",
            figure(low)
        ));
    }
    if limit.is_none() {
        basis.push(may_hold_more(failed));
    }
    if let Some(lengths) = demand.lengths() {
        basis.push(format!(
            "No period of the trace has more tokens than its peak rate would with {}.",
            in_and_out(lengths)
        ));
    }

    let output = output_tokens(cell);
    let (units_a_load, tokens_per_s_a_unit) = match demand {
        Demand::Tokens(_) if cell.output_tokens_per_s.is_none() => {
            return Err(refuse(format!(
                "it counted no output tokens. {OTHER_UNITS}"
            )));
        }
        Demand::Tokens(_) => (output, 1.0),
        Demand::Work(work, _) => {
            let each = work_a_request(cell, *work).ok_or_else(|| {
                refuse(format!("it measured no {}. {OTHER_UNITS}", demand.unit()))
            })?;
            (each, output / each)
        }
        Demand::Users { .. } | Demand::Sessions(_) => {
            (1.0, cell.output_tokens_per_s.unwrap_or(0.0) / cell.load())
        }
        Demand::Requests(_) | Demand::Periods(_) => (
            1.0,
            demand
                .lengths()
                .map_or(output, |lengths| lengths.mean_output),
        ),
    };
    if low * units_a_load <= 0.0 {
        return Err(refuse(format!(
            "cell {} carried no load. {remedy}",
            cell.label()
        )));
    }
    Ok(Capacity {
        cell: Some(cell),
        range: Range {
            low: low * units_a_load,
            high: high * units_a_load,
        },
        is_upper_bound: false,
        may_hold_more: limit.is_none(),
        tokens_per_s_a_unit,
        basis,
    })
}

fn work_a_request(cell: &Cell, work: Work) -> Option<f64> {
    let per_s = match work {
        Work::Inputs => cell.inputs_per_s,
        Work::InputTokens => cell.input_tokens_per_s,
        Work::AudioSeconds => cell.audio_seconds_per_s,
    };
    Some(per_s? / cell.requests_per_s?)
}

/// The highest load that lasts lies in this range. `limit` is the lightest cell that the server
/// failed.
fn loads_held(run: &Run, held: &Cell, limit: Option<&Cell>) -> Range {
    let search = run.search.as_ref();
    if let Some(range) = search.and_then(|search| search.range) {
        return Range {
            low: range.low,
            high: range.high.filter(|_| limit.is_some()).unwrap_or(range.low),
        };
    }
    let label = search
        .and_then(|search| search.best_rate_per_s)
        .unwrap_or(held.load());
    // Random arrivals may have offered less than the label says.
    let is_random = held.sampling_factor(&run.workload) > 1.0;
    let offered = held
        .offered_requests_per_s
        .filter(|_| is_random)
        .map_or(label, |offered| offered.min(label));
    let high = limit.map_or(label, |limit| {
        label.max(limit.load() * limit.sampling_factor(&run.workload))
    });
    Range {
        low: offered.min(label / held.sampling_factor(&run.workload)),
        high,
    }
}

/// Those that ran the demand's kind of load. They must all have one workload.
fn usable_cells<'a>(run: &'a Run, demand: &Demand, remedy: &str) -> Result<Vec<&'a Cell>, Refusal> {
    if run.workload.sessions && !demand.is_users() {
        return Err(refuse(
            "it measured agents' sessions. Give the demand in those, such as 5000sessions",
        ));
    }
    if !run.workload.sessions && matches!(demand, Demand::Sessions(_)) {
        return Err(refuse(
            "it measured no agents' sessions. `tokenswarm search --url URL --slo SLO` \
             would answer, with --sessions PATH or --workload agent-sessions",
        ));
    }

    let phase = if demand.is_users() {
        Phase::Decode
    } else {
        Phase::Rate
    };
    let cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.status.has_run() && !cell.partial && cell.phase == phase)
        .collect();
    let Some(first) = cells.first() else {
        if run
            .cells
            .iter()
            .any(|cell| cell.partial && cell.phase == phase)
        {
            return Err(refuse(
                "its cell was stopped early. Finish it with tokenswarm run --resume",
            ));
        }
        if run.is_profile() {
            return Err(refuse(
                "it is a profile, and has no cells at given rates. Add --predict and an --slo",
            ));
        }
        let lacks = if demand.is_users() {
            "a fixed number of users"
        } else if run.has_phase(Phase::Replay) {
            "given rates; the rate of a replay or of stages varies"
        } else {
            "given rates; a closed loop slows down with the server, and a warm one leaves out \
             prefill"
        };
        return Err(refuse(format!("it has no cells at {lacks}. {remedy}")));
    };
    if cells
        .iter()
        .any(|cell| cell.context_tokens != first.context_tokens || cell.workload != first.workload)
    {
        return Err(refuse(format!(
            "it has several contexts or batch sizes, and a plan is for one. {remedy}, with one value of \
             --contexts and of --batch-size"
        )));
    }
    if run.workload.prefix == SHARED_PREFIX {
        return Err(refuse(format!(
            "its requests all had one cached prompt, so it leaves out prefill. {remedy}"
        )));
    }
    Ok(cells)
}

struct Edge<'a> {
    /// The heaviest cell that held, with all those below it.
    held: &'a Cell,
    /// The next one.
    failed: Option<&'a Cell>,
}

fn edge<'a>(run: &'a Run, cells: &[&'a Cell]) -> Result<Edge<'a>, Refusal> {
    if let Some(search) = &run.search {
        let held = run
            .confirming_cell()
            .ok_or_else(|| refuse("its search found no load that meets the SLO"))?;
        if !held.status.is_trusted() {
            return Err(distrust(held));
        }
        let failed = search.failing_cell.and_then(|place| run.cells.get(place));
        return Ok(Edge { held, failed });
    }
    let holds = |cell: &Cell| {
        cell.status.is_trusted()
            && cell.slo_met.unwrap_or(
                cell.status == Status::Valid
                    && cell.users_wait().is_some_and(|waits| waits.p50.is_some()),
            )
            && cell.kept_up()
    };
    let by_load = |a: &&Cell, b: &&Cell| a.load().total_cmp(&b.load());
    // A light cell may have too few requests to decide the SLO, and a heavier one enough.
    let is_vouched_for = |cell: &Cell| {
        let is_only_short = cell.status == Status::Valid && cell.is_slo_undecided();
        is_only_short
            && cells
                .iter()
                .any(|other| holds(other) && other.load() > cell.load())
    };
    let failed = cells
        .iter()
        .copied()
        .filter(|cell| !holds(cell) && !is_vouched_for(cell))
        .min_by(by_load);
    let below = cells
        .iter()
        .copied()
        .filter(|cell| holds(cell) && failed.is_none_or(|failed| cell.load() < failed.load()));
    let held = below.max_by(|a, b| {
        a.shows_its_rate()
            .cmp(&b.shows_its_rate())
            .then(by_load(a, b))
    });
    let lightest = cells
        .iter()
        .copied()
        .filter(|cell| !holds(cell))
        .min_by(by_load);
    match (held, lightest) {
        (Some(held), _) => Ok(Edge { held, failed }),
        (None, Some(lightest)) if lightest.status.is_untrusted() => Err(distrust(lightest)),
        (None, Some(lightest)) if is_undecided(lightest) => Err(undecided(lightest)),
        (None, _) => Err(refuse("even its lightest cell was too much")),
    }
}

/// A cell says nothing of longer requests than its own, or of faster streams.
fn require_like_requests(cell: &Cell, demand: &Demand, remedy: &str) -> Result<(), Refusal> {
    let prompt = prompt_tokens(cell);
    let output = output_tokens(cell);
    if let Demand::Users { context, speed, .. } = *demand {
        if let Some(context) = context
            && f64::from(context) > prompt * LONGER
        {
            return Err(refuse(format!(
                "its prompts had only {} tokens. {remedy}, with --contexts {context}",
                figure(prompt)
            )));
        }
        if let Some(speed) = speed
            && cell.request_tokens_per_s < Some(speed)
        {
            return Err(refuse(format!(
                "cell {} gave each user under {speed} tok/s. {remedy}, with tpot.p50<{}ms in its \
                 SLO",
                cell.label(),
                figure(1000.0 / speed)
            )));
        }
    }
    if let Some(lengths) = demand.lengths()
        && (lengths.peak_prompt > prompt * LONGER + TEMPLATE_TOKENS
            || lengths.peak_output > output * LONGER)
    {
        return Err(refuse(format!(
            "the trace's heaviest periods have as many tokens as its peak rate would with {}, and the measured \
             requests had only {} and {}. {remedy}, with --contexts {:.0} --max-tokens {:.0}. Or add --predict",
            in_and_out(lengths),
            figure(prompt),
            figure(output),
            lengths.peak_prompt,
            lengths.peak_output
        )));
    }
    Ok(())
}

fn in_and_out(lengths: Lengths) -> String {
    format!(
        "{} tokens in and {} out",
        figure(lengths.peak_prompt),
        figure(lengths.peak_output)
    )
}

fn describe(run: &Run, cell: &Cell) -> Vec<String> {
    let slo = run.workload.slo.as_deref();
    let held = match slo {
        Some(slo) => format!("met {slo}"),
        None => "ran without a queue, though no SLO was set".into(),
    };
    let request = match work_a_request(cell, Work::AudioSeconds) {
        Some(seconds) => format!("{} s of audio", figure(seconds)),
        None if cell.batch_size.is_some() => format!("{} tokens in", figure(prompt_tokens(cell))),
        None => format!(
            "{} tokens in and {} out",
            figure(prompt_tokens(cell)),
            figure(output_tokens(cell))
        ),
    };
    let mut sentences = vec![format!(
        "Cell {} {held}, with {request} a request.",
        cell.label()
    )];
    if let Some(Ok(slo)) = slo.map(Slo::parse)
        && let Some(requests) = cell.requests
        && requests.started < slo.requests_needed()
    {
        sentences.push(format!(
            "It had {}, and it takes {} to be sure of that SLO.",
            counted(requests.started, "request"),
            slo.requests_needed()
        ));
    }
    if let Some(how) = &cell.output_tokens_estimated {
        sentences.push(format!("Its tokens are estimated: {how}."));
    }
    if let Some(share) = cell.cached_share
        && share >= NOTABLE_CACHED_SHARE
    {
        sentences.push(format!(
            "{} of its prompts' tokens were cached. With more replicas that holds only if the \
             balancer sends each conversation and each shared prefix to one of them, and such \
             sticky routing loads them unevenly.",
            percent(share)
        ));
    }
    sentences
}

fn prompt_tokens(cell: &Cell) -> f64 {
    cell.prompt_tokens_mean
        .unwrap_or(cell.context_tokens.into())
}

/// Without the server's count, the requests' length follows from the cell's two rates. Replies may
/// be shorter than asked.
fn output_tokens(cell: &Cell) -> f64 {
    if let Some(counted) = cell.output_tokens_mean {
        return counted;
    }
    if cell.output_tokens.is_none() && cell.latency_ms.is_some() {
        return 0.0;
    }
    let asked = f64::from(cell.max_tokens);
    match (cell.output_tokens_per_s, cell.requests_per_s) {
        (Some(tokens), Some(requests)) if requests > 0.0 => asked.min(tokens / requests),
        _ => asked,
    }
}
