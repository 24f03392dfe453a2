//! The trial of tenants: each class's intervals and verdict in one cell, and the search for one class's rate.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::result::{Run, Statistic};
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::{Axis, Experiment, Search, SearchRange, Source};
use tokenswarm_stats::median;

use crate::deployment::Deployment;
use crate::draw::{self, Tenants};
use crate::load::{Kind, TrialLoad, mix};
use crate::product::{measure, measure_as};
use crate::searches::limit;
use crate::table::{Count, Table};
use crate::truth::WINDOWS;
use crate::truth::tenants::serve;

const BATCH: usize = 1;
const FIGURES: [(LimitedTime, Statistic); 4] = [
    (LimitedTime::Ttft, Statistic::P50),
    (LimitedTime::Ttft, Statistic::P90),
    (LimitedTime::Tpot, Statistic::P50),
    (LimitedTime::Tpot, Statistic::P90),
];

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) is_trusted: bool,
    /// Whether each interval of each class holds the truth.
    pub(crate) intervals: Vec<bool>,
    /// Where the cell said that the first class met its SLO, whether it does.
    pub(crate) met: Option<bool>,
    /// Whether the search's answer holds, and its share of the true limit.
    pub(crate) answer: Option<(bool, f64)>,
    took_s: f64,
    pub(crate) remark: String,
}

pub(crate) fn run(seed: u64) -> Outcome {
    let Tenants {
        deployment,
        mix: text,
    } = draw::tenants(seed);
    let classes = mix(&text).classes;
    let load = TrialLoad {
        seed,
        ..TrialLoad::of(Kind::Rate(text.clone(), 0.0, Gaps::POISSON))
    };
    let cell = measure(&deployment, &load).run.cells.remove(0);
    let truths = serve(
        &deployment,
        &classes,
        WINDOWS * cell.measured_s.unwrap_or(0.0),
    );
    let mut outcome = Outcome {
        is_trusted: cell.status.is_trusted(),
        met: (cell.classes[0].slo_met == Some(true)).then(|| truths[0].holds(&classes[0])),
        ..Outcome::default()
    };
    for (class, truth) in cell.classes.iter().zip(&truths) {
        outcome
            .intervals
            .extend(FIGURES.into_iter().filter_map(|(time, statistic)| {
                let range = class
                    .times(class.limited_metric(time))?
                    .interval(statistic)?;
                Some(
                    (range.low..=range.high)
                        .contains(&truth.percentile(time, statistic.quantile()?)),
                )
            }));
    }

    let search;
    (search, outcome.took_s) = search_for_batch(&deployment, mix(&text), seed);
    outcome.answer = search
        .searched_load()
        .zip(search.confirming_cell())
        .map(|(rate, cell)| {
            let holds = |rate: f64| {
                let mut classes = classes.clone();
                classes[BATCH].rate = Some(rate);
                let truths = serve(
                    &deployment,
                    &classes,
                    WINDOWS * cell.measured_s.unwrap_or(0.0),
                );
                truths
                    .iter()
                    .zip(&classes)
                    .all(|(truth, class)| truth.holds(class))
            };
            let does_hold = holds(rate);
            (does_hold, rate / limit(Axis::Rate, rate, does_hold, holds))
        });
    let faults = Vec::from_iter(cell.faults().map(|check| check.name.as_str()));
    outcome.remark = format!(
        "{:?} {} {faults:?} met {:?}, intervals {:?}, answer {:?} after {} probes: {}",
        deployment.habits.scheduling,
        cell.status.words(),
        outcome.met,
        outcome.intervals,
        outcome.answer,
        search.cells.len(),
        search
            .search
            .map(|found| found.summary.join(" "))
            .unwrap_or_default()
    );
    outcome
}

/// With the seconds that it took.
fn search_for_batch(deployment: &Deployment, mut mix: Mix, seed: u64) -> (Run, f64) {
    mix.classes[BATCH].rate = None;
    let load = TrialLoad {
        seed,
        ..TrialLoad::of(Kind::Search(String::new(), Axis::Rate))
    };
    let search = Search {
        range: SearchRange {
            axis: Axis::Rate,
            first: 1.0,
            least: 0.001,
            most: 1e6,
        },
        slo: mix.all_clauses(None).expect("the first class has an SLO"),
        class: Some(mix.classes[BATCH].name.clone()),
        source: Source::Mix(mix),
    };
    let measured = measure_as(
        deployment,
        &load,
        &Experiment::Search(search),
        &load.settings(deployment.service),
    );
    (measured.run, measured.took_s)
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} deployments with two tenants", outcomes.len()));
    let answers = || outcomes.iter().filter_map(|outcome| outcome.answer);
    table.share(
        "cells that aren't trusted",
        Count::of(outcomes.iter().map(|outcome| !outcome.is_trusted)),
        0.0..=2.0,
    );
    table.share(
        "classes' intervals that hold the truth",
        Count::of(
            outcomes
                .iter()
                .flat_map(|outcome| outcome.intervals.clone()),
        ),
        92.0..=98.0,
    );
    table.share(
        "classes that are said to meet their SLO, and do",
        Count::of(outcomes.iter().filter_map(|outcome| outcome.met)),
        95.0..=100.0,
    );
    table.fact(
        "searches for one class with an answer",
        &answers().count().to_string(),
    );
    table.share(
        "… that hold over twenty times as long",
        Count::of(answers().map(|(holds, _)| holds)),
        95.0..=100.0,
    );
    table.fact(
        "… the answer over the true limit, median",
        &format!(
            "{:.2} x",
            median(answers().map(|(_, share)| share)).unwrap_or(0.0)
        ),
    );
    table.fact(
        "… minutes, median",
        &format!(
            "{:.0}",
            median(outcomes.iter().map(|outcome| outcome.took_s / 60.0)).unwrap_or(0.0)
        ),
    );
}
