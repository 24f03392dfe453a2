//! The trial of `--precision`: cells that ended early, against the truth of their whole window.

use tokenswarm_coordinator::Context;
use tokenswarm_stats::median;

use crate::deployment::Deployment;
use crate::draw::{self, Case};
use crate::load::Kind;
use crate::product::{Measured, measure_as};
use crate::table::{Count, Table};
use crate::truth::{self, Quantity};

pub(crate) struct Outcome {
    is_warm: bool,
    /// The part of its whole window that it ran for.
    part: f64,
    /// None unless it ended early.
    is_within: Option<bool>,
    pub(crate) remark: Option<String>,
}

pub(crate) fn run(seed: u64) -> Option<Outcome> {
    let Case { deployment, load } = draw::precise(seed);
    let mut settings = load.settings(deployment.service);
    if let Kind::Matrix { context, .. } = load.kind {
        // A run's first warm cell keeps its whole window, to show the server's noise.
        settings
            .cells
            .contexts
            .insert(0, Context::Tokens(context / 2));
    }
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let Measured {
        mut run, took_s, ..
    } = measure_as(
        &deployment,
        &load,
        &load.experiment(folder.path()),
        &settings,
    );
    let cell = run.cells.pop().filter(|cell| cell.status.is_trusted())?;
    let part = cell.measured_s? / load.length.duration()?.as_secs_f64();
    let mut outcome = Outcome {
        is_warm: load.is_warm(),
        part,
        is_within: None,
        remark: None,
    };
    if part < 1.0 {
        let long_run = Deployment {
            habits: deployment.habits.in_the_long_run(took_s),
            ..deployment
        };
        let error = cell.output_tokens_per_s?
            / truth::of(&long_run, &load, &cell).get(Quantity::Throughput)?
            - 1.0;
        let is_within = error.abs() <= load.precision?;
        outcome.is_within = Some(is_within);
        if !is_within {
            outcome.remark = Some(format!(
                "{} ({} out) after {} s is {:+.2}% off",
                cell.label(),
                cell.max_tokens,
                cell.measured_s?,
                100.0 * error
            ));
        }
    }
    Some(outcome)
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} cells with --precision", outcomes.len()));
    for (kind, is_warm) in [("warm cells", true), ("mixes", false)] {
        let of_kind = || outcomes.iter().filter(|outcome| outcome.is_warm == is_warm);
        let within = Count::of(of_kind().filter_map(|outcome| outcome.is_within));
        let part = median(
            of_kind()
                .filter(|outcome| outcome.part < 1.0)
                .map(|outcome| outcome.part),
        )
        .unwrap_or(1.0);
        table.fact(
            &format!("{kind} that end early"),
            &format!(
                "{} of {}, after {:.0}% of the window",
                within.all,
                of_kind().count(),
                100.0 * part
            ),
        );
        table.share(
            "… and are within their precision of the truth",
            within,
            95.0..=100.0,
        );
    }
}
