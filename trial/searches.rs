//! The trial of searches.

use tokenswarm_common::result::{LimitRange, Run};
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::Axis;
use tokenswarm_stats::median;

use crate::deployment::Deployment;
use crate::draw::Case;
use crate::load::{Kind, TrialLoad};
use crate::product::measure;
use crate::table::{Count, Table};
use crate::truth::{self, WINDOWS};

/// The true limit is bracketed by steps of this factor, and then narrowed to this one.
const STEP: f64 = 1.25;
const PRECISION: f64 = 1.02;
const MOST_STEPS: usize = 24;
/// At lower rates, a probe has too few requests for a narrow range.
const BRISK_RATE: f64 = 5.0;
const NEAR: f64 = 0.1;

pub(crate) struct Outcome {
    axis: Axis,
    is_of_sessions: bool,
    is_described: bool,
    has_a_p99: bool,
    /// The model tracked its confirmation.
    is_guided: bool,
    answer: Option<Answer>,
    took_s: f64,
    estimate_s: f64,
    later_estimate_ratio: Option<f64>,
    pub(crate) remark: String,
}

pub(crate) struct Answer {
    pub(crate) load: f64,
    pub(crate) range: LimitRange,
    /// Over twenty times as long as the probe that confirmed it.
    pub(crate) holds: bool,
    pub(crate) true_limit: f64,
}

pub(crate) fn run(Case { deployment, load }: Case) -> Outcome {
    let measured = measure(&deployment, &load);
    let answer = judge(&deployment, &load, &measured.run);
    let probes: Vec<_> = measured
        .run
        .cells
        .iter()
        .map(|cell| {
            let outcome = match (cell.slo_met == Some(true) && cell.kept_up(), cell.confirms) {
                (true, false) => "+",
                (true, true) => "++",
                (false, false) => "-",
                (false, true) => "--",
            };
            format!(
                "{}{outcome}{:.0}s",
                cell.load(),
                cell.measured_s.unwrap_or(0.0)
            )
        })
        .collect();
    let found = answer.as_ref().map_or("no answer".into(), |answer| {
        let verdict = if answer.holds { "holds" } else { "FAILS" };
        format!(
            "{} {verdict}, up to {:.3} for {:.3}",
            answer.load,
            answer.range.high.unwrap_or(f64::INFINITY),
            answer.true_limit
        )
    });
    let has_a_p99 = load.slo.as_ref().is_some_and(|slo| slo.contains("p99"));
    let remark = format!(
        "{} {:?} {} {:?} {}: {found}: {:.0} s for {:.0}: {}",
        measured.run.cells[0]
            .workload
            .as_deref()
            .unwrap_or_default(),
        deployment.front,
        deployment.engine.steps,
        deployment.service,
        load.slo.unwrap_or_default(),
        measured.took_s,
        measured.estimate_s,
        probes.join(" ")
    );
    let axis = if matches!(load.kind, Kind::Search(_, Axis::Rate)) {
        Axis::Rate
    } else {
        Axis::Streams
    };
    Outcome {
        axis,
        is_described: deployment.is_described() && !deployment.service.is_whole(),
        has_a_p99,
        is_guided: measured
            .run
            .confirming_cell()
            .is_some_and(|cell| cell.steady_state.is_some()),
        is_of_sessions: measured.run.workload.sessions,
        answer,
        took_s: measured.took_s,
        estimate_s: measured.estimate_s,
        later_estimate_ratio: measured.later_estimate_ratio,
        remark,
    }
}

pub(crate) fn judge(deployment: &Deployment, search: &TrialLoad, run: &Run) -> Option<Answer> {
    let Kind::Search(mix, axis) = &search.kind else {
        return None;
    };
    let confirming = run.confirming_cell()?;
    let holds = |load: f64| {
        let kind = match axis {
            Axis::Rate => Kind::Rate(mix.clone(), load, Gaps::POISSON),
            Axis::Streams => Kind::Streams(mix.clone(), load as u32),
        };
        let truth = truth::steady_state(
            deployment,
            &TrialLoad {
                kind,
                ..search.clone()
            },
            WINDOWS * confirming.measured_s.unwrap_or(0.0),
        );
        truth.meets_slo && !truth.is_overloaded()
    };
    let load = confirming.load();
    let answer_holds = holds(load);
    Some(Answer {
        load,
        range: run.search.as_ref()?.range?,
        holds: answer_holds,
        true_limit: limit(*axis, load, answer_holds, holds),
    })
}

/// The highest load that holds, by bisection from one that is known.
pub(crate) fn limit(axis: Axis, known: f64, does_hold: bool, holds: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = if does_hold {
        (known, f64::INFINITY)
    } else {
        (0.0, known)
    };
    for _ in 0..MOST_STEPS {
        let mut next = match (low, high) {
            (0.0, _) => high / STEP,
            (_, f64::INFINITY) => low * STEP,
            _ => (low * high).sqrt(),
        };
        if axis == Axis::Streams {
            next = next.floor().max(low + 1.0);
        }
        if next >= high || high <= low * PRECISION {
            break;
        }
        if holds(next) {
            low = next;
        } else {
            high = next;
        }
    }
    low
}

type IsInGroup = fn(&Outcome, &Answer) -> bool;

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} searches", outcomes.len()));
    let answers = || {
        outcomes
            .iter()
            .filter_map(|outcome| outcome.answer.as_ref())
    };
    let is_in_range = |answer: &Answer| {
        (answer.range.low..=answer.range.high.unwrap_or(f64::INFINITY)).contains(&answer.true_limit)
    };
    let count = answers().count() as u64;
    table.fact("searches with an answer", &count.to_string());
    table.share(
        "answers that meet the SLO over twenty times as long",
        Count::of(answers().map(|answer| answer.holds)),
        95.0..=100.0,
    );
    table.share(
        "ranges that hold the true limit",
        Count::of(answers().map(is_in_range)),
        92.0..=99.0,
    );
    table.fact(
        "searches that the model confirmed",
        &outcomes
            .iter()
            .filter(|outcome| outcome.is_guided)
            .count()
            .to_string(),
    );
    let groups: [(&str, IsInGroup, [f64; 3]); 4] = [
        (
            "at 5/s or more, up to p95",
            |own, answer| answer.true_limit >= BRISK_RATE && !own.has_a_p99,
            [8.0, 0.93, 1.15],
        ),
        (
            "the same with a p99",
            |own, answer| answer.true_limit >= BRISK_RATE && own.has_a_p99,
            [16.0, 0.87, 1.31],
        ),
        (
            "the same on servers that the model doesn't describe",
            |own, answer| answer.true_limit >= BRISK_RATE && !own.is_described,
            [16.0, 0.87, 1.31],
        ),
        (
            "at 1 to 3/s, up to p95",
            |own, answer| (1.0..3.0).contains(&answer.true_limit) && !own.has_a_p99,
            [6.0, 0.9, 1.2],
        ),
    ];
    for (name, is_in_it, [minutes, closeness, width]) in groups {
        let own = || {
            let of_rates = outcomes.iter().filter(|outcome| outcome.axis == Axis::Rate);
            of_rates
                .filter_map(|outcome| Some((outcome, outcome.answer.as_ref()?)))
                .filter(|(outcome, answer)| is_in_it(outcome, answer))
        };
        let name = format!("{name} ({})", own().count());
        table.minutes(
            &format!("{name}: minutes, median"),
            median(own().map(|(outcome, _)| outcome.took_s / 60.0)),
            minutes,
        );
        table.ratio(
            "… the answer over the true limit",
            median(own().map(|(_, answer)| answer.load / answer.true_limit)),
            closeness..=f64::INFINITY,
        );
        table.ratio(
            "… the range's high over its low",
            median(own().filter_map(|(_, answer)| Some(answer.range.high? / answer.range.low))),
            0.0..=width,
        );
    }
    let of_sessions = || {
        outcomes
            .iter()
            .filter(|outcome| outcome.is_of_sessions)
            .filter_map(|outcome| outcome.answer.as_ref())
            .map(|answer| answer.load / answer.true_limit)
    };
    let near = Count::of(of_sessions().map(|ratio| (ratio - 1.0).abs() <= NEAR));
    table.fact(
        "searches of sessions within 10% of the true limit",
        &format!(
            "{} of {}, at a median of {:.2}",
            near.some,
            near.all,
            median(of_sessions()).unwrap_or(0.0)
        ),
    );

    let took_s = median(outcomes.iter().map(|outcome| outcome.took_s)).unwrap_or(0.0);
    table.fact("a search, median", &format!("{:.0} min", took_s / 60.0));
    let all_s: f64 = outcomes.iter().map(|outcome| outcome.took_s).sum();
    table.fact("all of them", &format!("{:.1} h", all_s / 3600.0));
    table.ratio(
        "its first estimate over that, median",
        median(
            outcomes
                .iter()
                .map(|outcome| outcome.estimate_s / outcome.took_s),
        ),
        0.7..=1.3,
    );
    let later = || {
        outcomes
            .iter()
            .filter_map(|outcome| outcome.later_estimate_ratio)
    };
    table.ratio(
        "its estimate after the first probe over the rest, median",
        median(later()),
        0.7..=1.3,
    );
    table.share(
        "… within 30%",
        Count::of(later().map(|ratio| (0.7..=1.3).contains(&ratio))),
        90.0..=100.0,
    );
}
