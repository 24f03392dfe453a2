//! The trial of predictions: a profile of each deployment, and then other loads against their
//! truth.

use tokenswarm_common::profile;
use tokenswarm_common::result::Run;
use tokenswarm_coordinator::{Experiment, Profile};
use tokenswarm_model::{self as model, Evidence, Fleet, Predictor, Routing, Workload};
use tokenswarm_stats::median;

use crate::deployment::Deployment;
use crate::draw;
use crate::load::{Kind, TrialLoad, mix};
use crate::product::{Measured, measure_as};
use crate::table::{Count, Table};
use crate::truth::{self, Quantity, Time};

const FIGURES: [(&str, Quantity); 6] = [
    ("throughput", Quantity::Throughput),
    ("TTFT mean", Quantity::Mean(Time::Ttft)),
    ("TTFT p50", Quantity::Percentile(Time::Ttft, 50)),
    ("TTFT p99", Quantity::Percentile(Time::Ttft, 99)),
    ("TPOT mean", Quantity::Mean(Time::Tpot)),
    ("TPOT p50", Quantity::Percentile(Time::Tpot, 50)),
];

/// Of one question.
pub(crate) struct Outcome {
    profile_s: f64,
    /// In the order of `FIGURES`; empty if it was refused.
    figures: Vec<Scored>,
    pub(crate) remarks: Vec<String>,
}

struct Scored {
    error: f64,
    is_held: bool,
    width: f64,
}

pub(crate) fn measure_profile(deployment: &Deployment) -> Measured {
    let load = TrialLoad::of(Kind::Streams("chat".into(), 1));
    let mut settings = load.settings(deployment.service);
    settings
        .workload
        .asked
        .insert(profile::NAME.into(), true.into());
    settings.setup.replicas = Some(deployment.replicas as u32);
    measure_as(
        deployment,
        &load,
        &Experiment::Profile(Profile::default()),
        &settings,
    )
}

fn cells(run: &Run) -> String {
    let each = run.cells.iter().map(|cell| {
        format!(
            "{}/{} x {} {}",
            cell.context_tokens,
            cell.max_tokens,
            cell.streams(),
            cell.status.name()
        )
    });
    each.collect::<Vec<_>>().join(", ")
}

pub(crate) fn run(seed: u64) -> Vec<Outcome> {
    let (deployment, questions) = draw::questions(seed);
    let profile = measure_profile(&deployment);
    let predictor = Evidence::of_runs(&[("profile", &profile.run)]).and_then(Predictor::fit);
    let ask = |kind: Kind| {
        let mut outcome = Outcome {
            profile_s: profile.took_s,
            figures: Vec::new(),
            remarks: Vec::new(),
        };
        let (text, load) = match &kind {
            Kind::Rate(text, rate, gaps) => (text, model::Intensity::Rate(*rate, *gaps)),
            Kind::Streams(text, streams) => (text, model::Intensity::Streams(*streams)),
            _ => unreachable!("no question is of another kind"),
        };
        let workload = Workload::of_mix(&mix(text).classes, Some(deployment.engine.max_context));
        let found = predictor.as_ref().map(|predictor| {
            predictor.predict(
                &workload,
                Fleet {
                    routing: Routing::Sticky,
                    ..predictor.evidence.fleet()
                },
                &load,
            )
        });
        let found = found.unwrap_or_else(|reason| model::Prediction {
            refused: Some(reason.clone()),
            ..Default::default()
        });
        let engine = &deployment.engine;
        let case = format!(
            "{text} {load:?} on {} {:?} {:?} speculate {}",
            deployment.replicas, deployment.front, engine.cache, engine.speculate
        );
        if let Some(reason) = &found.refused {
            outcome.remarks.push(format!(
                "{case} is refused: {reason}. The profile had {}",
                cells(&profile.run)
            ));
            return outcome;
        }
        let truth = truth::steady_state(&deployment, &TrialLoad::of(kind.clone()), 0.0);
        let estimates = [
            found.output_tokens_per_s,
            found.ttft_ms_mean,
            found.ttft_ms_p50,
            found.ttft_ms_p99,
            found.tpot_ms_mean,
            found.tpot_ms_p50,
        ];
        let mut misses = Vec::new();
        for ((name, quantity), estimate) in FIGURES.into_iter().zip(estimates) {
            let right = truth.get(quantity).unwrap_or(0.0);
            // Without one, the server was wrongly said to be overloaded.
            let scored = estimate.map_or(
                Scored {
                    error: 1.0,
                    is_held: false,
                    width: 0.0,
                },
                |estimate| Scored {
                    error: estimate.value / right - 1.0,
                    is_held: (estimate.low..=estimate.high).contains(&right),
                    width: (estimate.high - estimate.low) / 2.0 / estimate.value,
                },
            );
            if !scored.is_held {
                misses.push(format!(
                    "{name} {:+.0}% ±{:.0}",
                    100.0 * scored.error,
                    100.0 * scored.width
                ));
            }
            outcome.figures.push(scored);
        }
        if !misses.is_empty() {
            outcome
                .remarks
                .push(format!("{case}: {}", misses.join(", ")));
        }
        outcome
    };
    questions.into_iter().map(ask).collect()
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} questions", outcomes.len()));
    table.share(
        "questions that are refused",
        Count::of(outcomes.iter().map(|outcome| outcome.figures.is_empty())),
        0.0..=20.0,
    );
    let all = outcomes.iter().flat_map(|outcome| &outcome.figures);
    table.share(
        "ranges that hold the truth",
        Count::of(all.map(|figure| figure.is_held)),
        90.0..=100.0,
    );
    for (place, (name, _)) in FIGURES.iter().enumerate() {
        let scored = || {
            outcomes
                .iter()
                .filter_map(|outcome| outcome.figures.get(place))
        };
        let held = Count::of(scored().map(|figure| figure.is_held));
        let percent =
            |value: fn(&Scored) -> f64| 100.0 * median(scored().map(value)).unwrap_or(0.0);
        table.fact(
            &format!("{name}: error and range at the median; held"),
            &format!(
                "{:.0}%, ±{:.0}%; {} of {}",
                percent(|figure| figure.error.abs()),
                percent(|figure| figure.width),
                held.some,
                held.all
            ),
        );
    }
    let profile_s = median(outcomes.iter().map(|outcome| outcome.profile_s)).unwrap_or(0.0);
    table.fact("a profile, median", &format!("{profile_s:.0} s"));
}
