//! How long a probe is, and which requests it draws.

use std::time::Duration;

use tokenswarm_common::result::Cell;
use tokenswarm_common::seed::mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::{PromptRange, arrivals};
use tokenswarm_common::units::nanos;
use tokenswarm_model::Control;

use super::tenants::CONFIRMING_REQUESTS;
use crate::experiment::Search;
use crate::plan::Regime;
use crate::plan::cell_key::Load;
use crate::plan::cell_plan::{CellPlan, End, Timed};
use crate::plan::estimate::{guessed_pace, pace_of};
use crate::plan::means::Pace;
use crate::plan::sizing::Sizing;

/// A probe that only narrows the bracket needs no more requests than this.
const NARROWING_REQUESTS: f64 = 5.0;
/// Near the limit, and without `--duration`, a probe aims at this many requests, which put the
/// limit within about a tenth. It gives that up beyond this time.
const AIMED_REQUESTS: f64 = 1000.0;
const LONGEST_AIM_S: f64 = 180.0;
/// A probe that only steers gets this part of a confirming one's window, since the probes on both
/// sides of the limit add up.
const STEERING_PART: f64 = 0.5;
const LONGEST_STEERING_S: f64 = 300.0;
/// Where the model is a control, a probe that steers has so many lifetimes and aims at so many requests for no
/// longer than this. A confirmation has twice of each.
const GUIDED_LIFETIMES: f64 = 2.5;
const GUIDED_REQUESTS: f64 = 150.0;
const LONGEST_GUIDED_AIM_S: f64 = 45.0;
/// The model picks a confirmation's draw among so many.
const COMPARED_DRAWS: u64 = 8;
/// Of so many draws, a probe takes the one that is closest to its rate. It stops at one that is
/// within this share, and once it has drawn so many sessions.
const MOST_DRAWS: u64 = 200;
const CLOSE_ENOUGH: f64 = 0.005;
const MOST_SESSIONS: usize = 200_000;
/// For the estimate of the time left.
const USUAL_PROBES: usize = 8;
const USUAL_GUIDED_PROBES: usize = 4;
/// Near its limit, a server usually has this many requests open, and is this many times slower than
/// for one.
const USUAL_OPEN: f64 = 64.0;
const USUAL_SLOWDOWN: f64 = 2.0;

/// As in the probe at the nearest load. One that failed counts only if there is no other: its pace
/// may be anything, and a load that is as slow fails before it is steady.
fn expected_pace(plan: &CellPlan, cells: &[Cell], token_time: Option<Duration>) -> Pace {
    let load = plan.to_cell().load();
    let distance = |cell: &Cell| (cell.load() / load).ln().abs();
    cells
        .iter()
        .rev()
        .filter_map(|cell| Some((cell, pace_of(cell)?)))
        .min_by(|(a, _), (b, _)| {
            has_failed(a)
                .cmp(&has_failed(b))
                .then(b.kept_up().cmp(&a.kept_up()))
                .then(distance(a).total_cmp(&distance(b)))
        })
        .map_or(guessed_pace(plan, token_time), |(_, pace)| pace)
}

fn has_failed(cell: &Cell) -> bool {
    cell.shortfalls().next().is_some() || !cell.kept_up()
}

fn has_failed_before(cells: &[Cell]) -> bool {
    cells.iter().any(has_failed)
}

/// An open loop's window is fixed beforehand, so that its arrivals can be held to the rate.
pub(in crate::plan) fn size_probe(
    plan: &mut CellPlan,
    cells: &[Cell],
    token_time: Option<Duration>,
    is_guided: bool,
    search: &Search,
) {
    let rate = search.varied(plan.to_cell().load());
    if let End::After(timed) = &mut plan.end
        && search.class.is_some()
        && rate > 0.0
    {
        let requests = if plan.confirms {
            CONFIRMING_REQUESTS as f64
        } else {
            NARROWING_REQUESTS
        };
        timed.duration = timed
            .duration
            .max(Duration::from_secs((requests / rate).ceil() as u64));
    }
    let pace = expected_pace(plan, cells, token_time);
    size(plan, pace, has_failed_before(cells), is_guided);
}

fn size(plan: &mut CellPlan, pace: Pace, is_near_the_limit: bool, is_guided: bool) {
    let End::After(timed) = plan.end else { return };
    let sizing = Sizing::of(plan);
    let rate = sizing.requests_per_s(pace) * plan.least_judged_share();
    let mut window_s = NARROWING_REQUESTS / rate;
    if plan.confirms {
        window_s = window_s.max(if is_guided {
            sizing.slo_requests_s(pace)
        } else {
            sizing.slo_window_s(pace)
        });
    }
    plan.rules.runs_on &= !is_guided;
    // A short probe of sessions would save little of its priming, and finds a cache that has
    // forgotten nothing yet.
    if timed.may_stretch && is_guided {
        let least_s = (GUIDED_LIFETIMES * plan.means.lifetime_s(pace))
            .max((GUIDED_REQUESTS / rate).min(LONGEST_GUIDED_AIM_S));
        window_s = window_s.max(if plan.confirms {
            2.0 * least_s
        } else {
            least_s
        });
    } else if timed.may_stretch
        && (is_near_the_limit || plan.confirms || plan.regime() == Regime::Sessions)
    {
        let mut whole_s = sizing.window_s(pace);
        if plan.is_random() {
            whole_s = whole_s.max((AIMED_REQUESTS / rate).min(LONGEST_AIM_S));
            if !plan.confirms {
                whole_s = (STEERING_PART * whole_s).min(LONGEST_STEERING_S);
            }
        }
        window_s = window_s.max(whole_s);
    }
    let whole_seconds = |seconds: f64| Duration::from_secs(seconds.ceil() as u64);
    let own_warmup = plan
        .load
        .is_open()
        .then(|| whole_seconds(sizing.warmup_s(pace)));
    plan.end = End::After(Timed {
        duration: timed.duration.max(whole_seconds(window_s)),
        warmup: timed.warmup.or(own_warmup),
        may_stretch: false,
    });
}

/// Where a model is the `control`, a draw whose window is also as hard on the SLO as the long run is.
pub(in crate::plan) fn draw_seed(
    plan: &CellPlan,
    context_limit: Option<u32>,
    control: Option<&Control>,
    slo: &Slo,
) -> u64 {
    let typical = || {
        let (Load::Rate(rate), End::After(timed)) = (plan.load, plan.end) else {
            return None;
        };
        let control = control?;
        let start_s = timed.warmup?.as_secs_f64().ceil();
        let seeds = (0..COMPARED_DRAWS).map(|draw| {
            seed_true_to_label(
                plan,
                mix(&[plan.draw_seed, draw]),
                MOST_DRAWS / COMPARED_DRAWS,
                context_limit,
            )
        });
        control.most_typical(
            &Vec::from_iter(seeds),
            rate,
            start_s..start_s + timed.duration.as_secs_f64(),
            slo,
        )
    };
    typical().unwrap_or_else(|| seed_true_to_label(plan, plan.draw_seed, MOST_DRAWS, context_limit))
}

/// Random arrivals can put a window a tenth off its rate, and the search would then answer for
/// another load than it tried. This finds a draw whose window has the rate's own number of
/// sessions, and their usual tokens. The gaps within it stay as random as they were.
fn seed_true_to_label(
    plan: &CellPlan,
    first_seed: u64,
    most_draws: u64,
    context_limit: Option<u32>,
) -> u64 {
    let (
        Load::Rate(rate),
        End::After(Timed {
            duration,
            warmup: Some(warmup),
            ..
        }),
    ) = (plan.load, plan.end)
    else {
        return first_seed;
    };
    let sessions_per_s = rate / plan.means.turns();
    let expected = sessions_per_s * duration.as_secs_f64();
    let start = nanos(Duration::from_secs(warmup.as_secs_f64().ceil() as u64));
    let end = start.saturating_add(nanos(duration));
    let classes = plan.workload.classes();
    let range = PromptRange {
        least: 0,
        most: context_limit,
    };

    let error_of = |seed: u64| {
        let in_window = arrivals(classes, sessions_per_s, plan.rules.gaps, seed)
            .skip_while(|arrival| arrival.at_ns < start)
            .take_while(|arrival| arrival.at_ns < end);
        let in_window = Vec::from_iter(in_window);
        let mut error = (in_window.len() as f64 / expected - 1.0).abs();
        if classes.is_empty() {
            return error;
        }
        let mut prompts = 0.0;
        let mut replies = 0.0;
        let mut counts = vec![0.0; classes.len()];
        for arrival in in_window {
            let session = arrival.session(classes, range, seed, 0);
            counts[session.class as usize] += 1.0;
            prompts += f64::from(session.turns[0].prompt_tokens);
            replies += session
                .turns
                .iter()
                .map(|turn| f64::from(turn.max_tokens))
                .sum::<f64>();
        }
        for (class, count) in classes.iter().zip(counts).filter(|(class, _)| {
            class.rate.is_some() && class.weight * duration.as_secs_f64() >= NARROWING_REQUESTS
        }) {
            error = error.max((count / class.weight / duration.as_secs_f64() - 1.0).abs());
        }
        let of_prompts = prompts / plan.means.prompt_tokens() / expected - 1.0;
        let of_replies = replies / plan.means.reply_tokens() / plan.means.turns() / expected - 1.0;
        // The count is what the label names, so it weighs the most.
        error.max(of_prompts.abs().max(of_replies.abs()) / 2.0)
    };

    let sessions_a_draw = (sessions_per_s * (warmup + duration).as_secs_f64()).ceil() as usize;
    let draws = most_draws.min((MOST_SESSIONS / sessions_a_draw.max(1)) as u64);
    let mut best = (f64::MAX, first_seed);
    for seed in (0..draws).map(|draw| mix(&[first_seed, draw])) {
        let error = error_of(seed);
        if error < best.0 {
            best = (error, seed);
        }
        if error <= CLOSE_ENOUGH {
            break;
        }
    }
    best.1
}

/// A guess at those still to run, the one that is due first.
pub(in crate::plan) fn probes_left(
    due: &CellPlan,
    cells: &[Cell],
    token_time: Option<Duration>,
    may_be_guided: bool,
) -> Vec<CellPlan> {
    let has_run = cells.iter().any(|cell| cell.status.has_run());
    let is_guided =
        may_be_guided && (!has_run || cells.iter().any(|cell| cell.steady_state.is_some()));
    let mut pace = expected_pace(due, cells, token_time);
    let is_near_the_limit = has_failed_before(cells);
    let mut first = due.clone();
    size(&mut first, pace, is_near_the_limit, is_guided);
    if due.confirms {
        return vec![first];
    }

    let mut later = due.clone();
    if !is_near_the_limit {
        pace.token_s *= USUAL_SLOWDOWN;
        later.load = match due.load {
            Load::Rate(rate) => Load::Rate(rate.max(USUAL_OPEN / due.means.cycle_s(pace))),
            load => Load::Streams(load.streams().max(USUAL_OPEN as u32)),
        };
    }
    let mut last = CellPlan {
        confirms: true,
        ..later.clone()
    };
    size(&mut later, pace, true, is_guided);
    size(&mut last, pace, true, is_guided);
    let mut probes = vec![first];
    probes.resize(
        if is_guided {
            USUAL_GUIDED_PROBES
        } else {
            USUAL_PROBES
        }
        .saturating_sub(cells.len())
        .max(1),
        later,
    );
    probes.push(last);
    probes
}
