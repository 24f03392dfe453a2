//! The trial of an SLO's outcome, with limits that are set by the truth.

use tokenswarm_common::result::SloOutcome;
use tokenswarm_stats::median;

use crate::deployment::Deployment;
use crate::draw::{self, Case};
use crate::load::{Kind, TrialLoad};
use crate::product::measure;
use crate::table::{Count, Table};
use crate::truth::{self, Quantity, Time};

/// A load is far from its limit at this share of it.
const SAFE_SHARE: f64 = 0.8;
const TRUE_REQUESTS: f64 = 12_000.0;

pub(crate) struct Outcome {
    /// With a limit that the long run misses twice as often as it may.
    too_tight: Option<SloOutcome>,
    /// With a usual one. None unless a load of a quarter more would meet it too.
    roomy: Option<SloOutcome>,
    /// Its time with that SLO, over its time without.
    time: f64,
    pub(crate) remark: Option<String>,
}

/// None for a matrix.
pub(crate) fn run(seed: u64) -> Option<Outcome> {
    let Case { deployment, load } = draw::decision(seed);
    let heavier = match load.kind.clone() {
        Kind::Rate(mix, rate, gaps) => Kind::Rate(mix, rate / SAFE_SHARE, gaps),
        Kind::Streams(mix, streams) => {
            Kind::Streams(mix, (f64::from(streams) / SAFE_SHARE).ceil() as u32)
        }
        _ => return None,
    };
    let plain_s = measure(&deployment, &load).took_s;
    let long_run = Deployment {
        habits: deployment.habits.in_the_long_run(plain_s),
        ..deployment.clone()
    };
    let (name, time) = [
        ("ttft", Time::Ttft),
        ("tpot", Time::Tpot),
        ("latency", Time::Latency),
    ][fastrand::usize(..3)];
    let percent = [90, 90, 95, 99][fastrand::usize(..4)];
    let truth_of = |load: &TrialLoad| truth::brief(&long_run, load, TRUE_REQUESTS);
    let with_slo = |slo: String| TrialLoad {
        slo: Some(slo),
        ..load.clone()
    };
    let limit_ms = truth_of(&load).get(Quantity::Percentile(time, 100 - 2 * (100 - percent)))?;
    let usual = with_slo(draw::slo(&deployment, &load.kind));
    let has_room = truth_of(&TrialLoad {
        kind: heavier,
        ..usual.clone()
    })
    .meets_slo;
    let [tight, loose] = [
        with_slo(format!("{name}.p{percent}<{limit_ms:.3}ms")),
        usual,
    ]
    .map(|load| measure(&deployment, &load));
    let [too_tight, roomy] = [&tight, &loose].map(|measured| {
        let cell = &measured.run.cells[0];
        cell.slo_outcome.filter(|_| cell.status.is_trusted())
    });
    let roomy = roomy.filter(|_| has_room);
    let remark = (too_tight == Some(SloOutcome::Met)
        || roomy.is_some_and(|outcome| outcome != SloOutcome::Met))
    .then(|| {
        let cell = &loose.run.cells[0];
        format!(
            "{} that {}: {too_tight:?} for {:?}, {roomy:?} for {:?} after {:?} s: {:?}",
            cell.label(),
            deployment.habits.name(),
            tight.run.workload.slo,
            loose.run.workload.slo,
            cell.measured_s,
            cell.notes
        )
    });
    Some(Outcome {
        too_tight,
        roomy,
        time: loose.took_s / plain_s,
        remark,
    })
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} loads, each with two SLOs", outcomes.len()));
    let met = outcomes
        .iter()
        .map(|outcome| outcome.too_tight == Some(SloOutcome::Met));
    table.share(
        "met, where the long run has twice the allowed misses",
        Count::of(met),
        0.0..=2.0,
    );
    let roomy = |wanted| {
        Count::of(
            outcomes
                .iter()
                .filter_map(|outcome| Some(outcome.roomy? == wanted)),
        )
    };
    table.share(
        "undecided, at under 80% of the true limit",
        roomy(SloOutcome::Undecided),
        0.0..=10.0,
    );
    table.share("missed, there", roomy(SloOutcome::Missed), 0.0..=5.0);
    let time = median(outcomes.iter().map(|outcome| outcome.time)).unwrap_or(1.0);
    table.fact(
        "a cell's time with a usual SLO over that without, median",
        &format!("{time:.2} x"),
    );
}
