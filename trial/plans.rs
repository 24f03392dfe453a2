//! The trial of plans: a profile of one replica, a demand played through the model, and then the
//! same demand on the true fleet.

use tokenswarm_common::sessions::PRESET;
use tokenswarm_coordinator::drawn_sessions;
use tokenswarm_model::{
    self as model, Ask, Axis, Evidence, Predictor, TraceReader, Unplayed, Workload,
};
use tokenswarm_sim::Routing;
use tokenswarm_stats::median;

use crate::deployment::{Cluster, Deployment, Front};
use crate::draw::{self, BLOCK_TOKENS, Case, Shape};
use crate::load::{Kind, TrialLoad};
use crate::predictions::measure_profile;
use crate::table::{Count, Table};
use crate::truth;

/// One seed in so many is of coding agents' sessions.
const SESSIONS_EVERY: u64 = 8;
const MOST_REPLICAS: u32 = 200;

pub(crate) struct Outcome {
    /// None for sessions.
    shape: Option<Shape>,
    /// None if it was refused.
    plan: Option<Scored>,
    pub(crate) remark: String,
}

struct Scored {
    holds: bool,
    /// The plan over the smallest fleet that would do.
    excess: f64,
    /// The true attainment lies in its range.
    is_in_range: Option<bool>,
}

/// None if no fleet serves the demand, and the plan says so.
pub(crate) fn run(seed: u64) -> Option<Outcome> {
    if seed.is_multiple_of(SESSIONS_EVERY) {
        Some(of_sessions(seed))
    } else {
        of_trace(seed)
    }
}

fn fit(deployment: &Deployment) -> Result<Predictor, String> {
    Evidence::of_runs(&[("profile", &measure_profile(deployment).run)]).and_then(Predictor::fit)
}

fn of_trace(seed: u64) -> Option<Outcome> {
    let (deployment, shape, load) = draw::demand(seed);
    let Kind::Replay(rows) = &load.kind else {
        unreachable!("a demand is a trace")
    };
    let (routing, true_routing) = if fastrand::bool() {
        (model::Routing::RoundRobin, Routing::RoundRobin)
    } else {
        (model::Routing::LeastLoaded, Routing::LeastLoaded)
    };
    let mut reader = TraceReader::default();
    for row in rows {
        let blocks = Vec::from_iter(
            (0..row.shared_tokens / BLOCK_TOKENS).map(|place| row.group << 16 | u64::from(place)),
        );
        reader.add(model::Row {
            at_ns: Some((row.at_s * 1e9) as i64),
            prompt: row.prompt_tokens,
            output: row.max_tokens,
            blocks: &blocks,
            later_turns: Vec::new(),
        });
    }
    let (trace, slo) = (&reader.finish(Some(BLOCK_TOKENS))?, &load.slo()?);
    let ask = Ask {
        trace,
        slo,
        routing,
        utilization: 1.0,
        period_s: 1.0,
        periods: 0,
        tell: &|_| {},
    };
    let played = fit(&deployment)
        .map_err(Unplayed::Refused)
        .and_then(|predictor| predictor.play(&ask));

    let on = |replicas: u32| {
        let fleet = Deployment {
            replicas: replicas as usize,
            front: Front::Balancer,
            cluster: Some(Cluster::healthy(true_routing)),
            ..deployment.clone()
        };
        truth::replay(&fleet, &load, rows.len())
    };
    let case = format!(
        "{shape:?} {routing:?} {slo} speculate {} {:?}",
        deployment.engine.speculate, deployment.engine.cache
    );
    let played = match played {
        Ok(played) => played,
        Err(Unplayed::Unservable(_)) if !on(MOST_REPLICAS).meets_slo => return None,
        Err(reason) => {
            return Some(Outcome {
                shape: Some(shape),
                plan: None,
                remark: format!("{case}: {reason:?}"),
            });
        }
    };
    let truth = on(played.replicas);
    let smallest = if truth.meets_slo {
        first_of(1, played.replicas, |replicas| on(replicas).meets_slo)
    } else {
        first_of(played.replicas + 1, 4 * played.replicas, |replicas| {
            on(replicas).meets_slo
        })
    };
    let attainment = truth.get(truth::Quantity::Attainment).unwrap_or(0.0);
    Some(Outcome {
        shape: Some(shape),
        remark: format!(
            "{case}: {} for {smallest} (fast {}, reach {}); {attainment:.3} in {:.3?}",
            played.replicas, played.fewest_replicas, played.is_bound_by_reach, played.attainment
        ),
        plan: Some(Scored {
            holds: truth.meets_slo,
            excess: f64::from(played.replicas) / f64::from(smallest),
            is_in_range: Some(
                (played.attainment.low - 0.005..=played.attainment.high + 0.005)
                    .contains(&attainment),
            ),
        }),
    })
}

/// The sessions that one replica holds, of which a plan is a multiple.
fn of_sessions(seed: u64) -> Outcome {
    let Case { deployment, load } = draw::session_search(seed);
    let slo = load.slo().expect("a search has an SLO");
    let workload = Workload::of_sessions(drawn_sessions(deployment.engine.max_context));
    let best = fit(&deployment).and_then(|predictor| {
        predictor.best_load(&workload, predictor.evidence.fleet(), Axis::Streams, &slo)
    });
    let holds = |count: u32| {
        let load = TrialLoad {
            kind: Kind::Streams(PRESET.into(), count),
            ..load.clone()
        };
        truth::steady_state(&deployment, &load, 0.0).meets_slo
    };
    match best {
        Ok(best) if best.low >= 1.0 => {
            let low = best.low as u32;
            let most = first_of(low / 2 + 1, 3 * low, |count| !holds(count)) - 1;
            Outcome {
                shape: None,
                remark: format!("sessions {slo}: {best:?} for {most}"),
                plan: Some(Scored {
                    holds: most >= low,
                    excess: f64::from(most) / best.low,
                    is_in_range: None,
                }),
            }
        }
        other => Outcome {
            shape: None,
            plan: None,
            remark: format!("sessions {slo}: {other:?}"),
        },
    }
}

/// The first for which `is_it` holds, as it is taken to do for the last.
fn first_of(mut first: u32, mut last: u32, is_it: impl Fn(u32) -> bool) -> u32 {
    while first < last {
        let middle = first.midpoint(last);
        if is_it(middle) {
            last = middle;
        } else {
            first = middle + 1;
        }
    }
    last
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} plans", outcomes.len()));
    let plans = || outcomes.iter().filter_map(|outcome| outcome.plan.as_ref());
    table.share(
        "plans that are refused",
        Count::of(outcomes.iter().map(|outcome| outcome.plan.is_none())),
        0.0..=15.0,
    );
    table.share(
        "the true fleet meets the SLO",
        Count::of(plans().map(|plan| plan.holds)),
        95.0..=100.0,
    );
    table.ratio(
        "the plan over the smallest fleet that would, median",
        median(plans().map(|plan| plan.excess)),
        1.0..=1.15,
    );
    table.share(
        "the range of the attainment holds the truth",
        Count::of(plans().filter_map(|plan| plan.is_in_range)),
        90.0..=100.0,
    );
    for (name, shape) in [
        ("bursty", Some(Shape::Bursty)),
        ("long-tailed", Some(Shape::LongTailed)),
        ("shared", Some(Shape::Shared)),
        ("sessions", None),
    ] {
        let own = || {
            outcomes
                .iter()
                .filter(|outcome| outcome.shape == shape)
                .filter_map(|outcome| outcome.plan.as_ref())
        };
        let held = Count::of(own().map(|plan| plan.holds));
        let excess = median(own().map(|plan| plan.excess)).unwrap_or(0.0);
        table.fact(
            &format!("{name}: held; over the smallest"),
            &format!("{} of {}; {excess:.2}", held.some, held.all),
        );
    }
}
