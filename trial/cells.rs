//! The trial of single cells.

use std::collections::BTreeSet;

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Phase, Status};
use tokenswarm_coordinator::Length;
use tokenswarm_stats::median;

use crate::deployment::{Cache, Deployment, Engine, Fault, Front, Metrics};
use crate::draw::Case;
use crate::habits::Habits;
use crate::load::{DEFAULT_LENGTH, Kind, TrialLoad};
use crate::product::measure;
use crate::score::{self, SCORED, Score, is_past_tolerance, reported};
use crate::service::Service;
use crate::table::{Count, Table};
use crate::truth::Quantity::{Percentile, RequestRate, Throughput};
use crate::truth::Time::{Latency, Tpot, Ttft};
use crate::truth::{self, Quantity, Truth};

const MAIN: [Quantity; 3] = [Throughput, Percentile(Ttft, 50), Percentile(Tpot, 50)];
const FURTHER: [Quantity; 4] = [
    RequestRate,
    Percentile(Ttft, 90),
    Percentile(Tpot, 90),
    Percentile(Latency, 90),
];
/// All that a whole reply can tell.
const OF_WHOLE_REPLIES: [Quantity; 2] = [RequestRate, Percentile(Latency, 50)];

pub(crate) struct Outcome {
    kind: &'static str,
    service: Service,
    habits: Habits,
    is_healthy: bool,
    /// A healthy cell, at the defaults, of a load that has such figures.
    is_default: bool,
    cell: Cell,
    scores: Vec<Score>,
    is_overloaded: bool,
    /// None unless a fault moved a figure past its tolerance.
    is_fault_named: Option<bool>,
    took_s: f64,
    estimate_s: f64,
    truth_s: f64,
    /// For `--show`.
    pub(crate) remarks: Vec<String>,
}

pub(crate) fn run(Case { deployment, load }: Case) -> Vec<Outcome> {
    let measured = measure(&deployment, &load);
    let long_run = Deployment {
        habits: deployment.habits.in_the_long_run(measured.took_s),
        ..deployment
    };
    let cells = measured
        .run
        .cells
        .into_iter()
        .filter(|cell| cell.status.has_run());
    let outcome = |cell| Outcome {
        took_s: measured.took_s,
        estimate_s: measured.estimate_s,
        ..judge(&long_run, &load, cell)
    };
    cells.map(outcome).collect()
}

pub(crate) fn judge(deployment: &Deployment, load: &TrialLoad, cell: Cell) -> Outcome {
    let mut meant = deployment.healthy();
    let lacks_cache = load.is_warm() && matches!(meant.engine.cache, Cache::Off | Cache::Hybrid);
    if lacks_cache {
        meant.engine.cache = Engine::USUAL.cache;
    }
    // Both truths get the same draws, so that only the fault parts them.
    let draws = fastrand::u64(..);
    let truth_of = |deployment: &Deployment| {
        fastrand::seed(draws);
        truth::of(deployment, load, &cell)
    };
    let mut truth = truth_of(&meant);

    let mut is_healthy = deployment.fault.is_none();
    let mut is_fault_named = None;
    if !is_healthy || lacks_cache {
        let real = truth_of(&Deployment {
            fault: deployment.fault,
            ..deployment.healthy()
        });
        // Without a cache a warm cell has no warm TTFT, and is at fault only if prefill slows it.
        let watched: &[Quantity] = match cell.phase {
            Phase::Prefill => &[Percentile(Ttft, 50)],
            _ if lacks_cache || truth.is_overloaded() => &[Throughput],
            _ if deployment.service.is_whole() => &OF_WHOLE_REPLIES,
            _ => &MAIN,
        };
        if is_moved(&truth, &real, watched) {
            let mild_checks = deployment.fault.map_or(&[][..], Fault::mild_checks);
            is_fault_named = Some(
                cell.status.is_untrusted()
                    || mild_checks.iter().any(|check| cell.has_fault(*check)),
            );
            is_healthy = false;
        }
        // A hybrid model is as warm as it can be, so its figures are right as they are.
        if deployment.fault.is_none() && deployment.engine.cache == Cache::Hybrid {
            is_fault_named = None;
            truth = real.clone();
        }
        if deployment.fault.is_some_and(Fault::sheds_load) {
            truth = real;
        }
    }
    // A window that the user opened during the build-up is rightly `suspect`.
    let is_rushed = matches!(
        load.length,
        Length::Timed {
            warmup: Some(_),
            ..
        }
    ) && cell.has_fault(CheckId::Warmup);
    let is_healthy = is_healthy && !is_rushed && !deployment.habits.has_events();

    let scores = if cell.status.is_trusted() {
        score::scores(&cell, &truth)
    } else {
        Vec::new()
    };
    let is_timed = !matches!(
        load.kind,
        Kind::Prefill(_) | Kind::Replay(_) | Kind::Stages(..)
    );
    let mut outcome = Outcome {
        kind: load.kind_name(),
        service: deployment.service,
        habits: deployment.habits,
        is_healthy,
        is_default: is_healthy
            && !lacks_cache
            && is_timed
            && load.length == DEFAULT_LENGTH
            && !truth.is_overloaded(),
        cell,
        scores,
        is_overloaded: truth.is_overloaded(),
        is_fault_named,
        took_s: 0.0,
        estimate_s: 0.0,
        truth_s: truth.length_s,
        remarks: Vec::new(),
    };
    let traits = traits(deployment);
    outcome.remarks = outcome
        .remark()
        .iter()
        .map(|remark| format!("{remark} [{traits}]"))
        .collect();
    outcome
}

/// What is unusual about it.
fn traits(deployment: &Deployment) -> String {
    let engine = &deployment.engine;
    let mut traits = Vec::from_iter(deployment.fault.map(|fault| fault.name().to_owned()));
    let mut add = |is_so: bool, words: String| traits.extend(is_so.then_some(words));
    add(
        deployment.front != Front::Direct,
        format!("{:?}", deployment.front),
    );
    add(
        deployment.metrics != Metrics::Live,
        format!("{:?}", deployment.metrics),
    );
    add(
        !matches!(engine.cache, Cache::Blocks(_)),
        format!("{:?}", engine.cache),
    );
    add(
        deployment.replicas > 1,
        format!("{} replicas", deployment.replicas),
    );
    add(engine.speculate > 1, "speculation".into());
    add(true, deployment.habits.name().into());
    add(
        deployment.service != Service::Chat,
        deployment.service.name().into(),
    );
    add(
        engine.stream_interval > 1,
        format!("interval {}", engine.stream_interval),
    );
    traits.join(", ")
}

fn is_moved(healthy: &Truth, faulty: &Truth, quantities: &[Quantity]) -> bool {
    quantities.iter().any(
        |quantity| match (faulty.get(*quantity), healthy.get(*quantity)) {
            (Some(value), Some(right)) => is_past_tolerance(*quantity, value, right),
            (value, right) => value.is_some() != right.is_some(),
        },
    )
}

impl Outcome {
    fn gives(&self, quantities: &[Quantity]) -> bool {
        let quantities = if self.service.is_whole() {
            &OF_WHOLE_REPLIES
        } else {
            quantities
        };
        self.cell.status.is_trusted()
            && quantities
                .iter()
                .all(|quantity| reported(&self.cell, *quantity).is_some())
    }

    fn is_false_alarm(&self) -> bool {
        self.is_healthy && self.cell.status.is_untrusted()
    }

    pub(crate) fn wrong_figures(&self) -> Vec<String> {
        self.scores
            .iter()
            .filter(|score| score.is_wrong(1.0))
            .map(Score::describe)
            .collect()
    }

    fn remark(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for score in self.scores.iter().filter(|score| !score.is_within(1.0)) {
            let how = if score.is_wrong(2.0) {
                "far off"
            } else if score.is_wrong(1.0) {
                "wrong"
            } else {
                "outside"
            };
            remarks.push(format!("{how}: {}", score.describe()));
        }
        if self.is_false_alarm() {
            remarks.extend(
                self.cell
                    .faults()
                    .map(|check| format!("false alarm: {}: {}", check.name, check.detail)),
            );
        }
        if self.is_fault_named == Some(false) {
            remarks.push("the fault isn't named".into());
        }
        if self.is_healthy && self.is_overloaded && self.cell.status == Status::Valid {
            remarks.push("the overload isn't named".into());
        }
        if self.is_default && self.cell.status.is_trusted() && !self.gives(&MAIN) {
            let reason = self
                .cell
                .withheld
                .iter()
                .find(|withheld| withheld.figure.ends_with("p50"));
            remarks.push(format!(
                "a main figure is missing: {}",
                reason.map_or("", |withheld| &withheld.reason)
            ));
        }
        let cell = &self.cell;
        let place = format!(
            "{}, {} after {:.0} s for {:.0} s",
            cell.label(),
            cell.status.name(),
            cell.warmup_s.unwrap_or(0.0),
            cell.measured_s.unwrap_or(0.0)
        );
        remarks
            .iter()
            .map(|remark| format!("{}: {place}: {remark}", self.kind))
            .collect()
    }
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} cells", outcomes.len()));
    let scores = || outcomes.iter().flat_map(|outcome| &outcome.scores);
    let wrong = |widths| Count::of(scores().map(|score| score.is_wrong(widths)));
    table.share(
        "trusted figures that miss their interval and their tolerance",
        wrong(1.0),
        0.0..=1.5,
    );
    table.share("… and an interval twice as wide", wrong(2.0), 0.0..=0.1);
    let named = Count::of(outcomes.iter().filter_map(|outcome| outcome.is_fault_named));
    table.share(
        "faults that move a figure and are named",
        named,
        99.0..=100.0,
    );

    let healthy = || outcomes.iter().filter(|outcome| outcome.is_healthy);
    let defaults = || outcomes.iter().filter(|outcome| outcome.is_default);
    let steady_state = || defaults().filter(|outcome| outcome.kind != "warm matrix");
    table.share(
        "healthy cells that are `suspect` or `failed`",
        Count::of(healthy().map(Outcome::is_false_alarm)),
        0.0..=1.0,
    );
    table.share(
        "default cells that give throughput, TTFT p50 and TPOT p50",
        Count::of(defaults().map(|outcome| outcome.gives(&MAIN))),
        98.0..=100.0,
    );
    table.share(
        "… of new requests that give requests/s and the p90s",
        Count::of(steady_state().map(|outcome| outcome.gives(&FURTHER))),
        90.0..=100.0,
    );

    let overloaded =
        healthy().filter(|outcome| outcome.is_overloaded && outcome.cell.status.is_trusted());
    let saturated = Count::of(overloaded.map(|outcome| outcome.cell.status == Status::Saturated));
    table.fact(
        "overloaded open loops that are `saturated`",
        &format!("{} of {}", saturated.some, saturated.all),
    );

    let services = BTreeSet::from_iter(outcomes.iter().map(|outcome| outcome.service.name()));
    for service in services {
        let of_service = || {
            outcomes
                .iter()
                .filter(|outcome| outcome.service.name() == service)
        };
        let wrong = Count::of(
            of_service()
                .flat_map(|outcome| &outcome.scores)
                .map(|score| score.is_wrong(1.0)),
        );
        let alarms = Count::of(
            of_service()
                .filter(|outcome| outcome.is_healthy)
                .map(Outcome::is_false_alarm),
        );
        table.fact(
            &format!("{service}: wrong figures, and false alarms"),
            &format!(
                "{} of {}, {} of {}",
                wrong.some, wrong.all, alarms.some, alarms.all
            ),
        );
    }

    for habit in BTreeSet::from_iter(outcomes.iter().map(|outcome| outcome.habits.name())) {
        let of_habit = || {
            outcomes
                .iter()
                .filter(|outcome| outcome.habits.name() == habit)
                .flat_map(|outcome| &outcome.scores)
        };
        let wrong = Count::of(of_habit().map(|score| score.is_wrong(1.0)));
        let held = Count::of(
            of_habit()
                .filter(|score| score.reported.interval.is_some())
                .map(|score| score.is_within(1.0)),
        );
        table.fact(
            &format!("{habit}: wrong figures, and intervals that hold the truth"),
            &format!(
                "{} of {}, {} of {}",
                wrong.some, wrong.all, held.some, held.all
            ),
        );
    }

    for quantity in SCORED {
        let with_interval = scores()
            .filter(|score| score.quantity == quantity && score.reported.interval.is_some());
        let count = Count::of(with_interval.map(|score| score.is_within(1.0)));
        table.share(
            &format!("intervals that hold the truth: {}", score::name(quantity)),
            count,
            92.0..=98.0,
        );
    }
    add_times(&table, &defaults().collect::<Vec<_>>());
}

fn add_times(table: &Table, defaults: &[&Outcome]) {
    let of_kinds = |kinds: &[&str], value: fn(&Outcome) -> f64| {
        median(
            defaults
                .iter()
                .filter(|outcome| kinds.contains(&outcome.kind))
                .map(|outcome| value(outcome)),
        )
    };
    for kind in BTreeSet::from_iter(defaults.iter().map(|outcome| outcome.kind)) {
        let [took_s, truth_s] = [
            of_kinds(&[kind], |outcome| outcome.took_s),
            of_kinds(&[kind], |outcome| outcome.truth_s),
        ]
        .map(Option::unwrap_or_default);
        table.fact(
            &format!("{kind}: a default cell, median"),
            &format!("{took_s:.0} s"),
        );
        if truth_s > 0.0 {
            table.fact(
                &format!("{kind}: its truth, median"),
                &format!("{:.0} min", truth_s / 60.0),
            );
        }
        table.ratio(
            &format!("{kind}: its estimate over that, median"),
            of_kinds(&[kind], |outcome| outcome.estimate_s / outcome.took_s),
            0.7..=1.3,
        );
    }
}
