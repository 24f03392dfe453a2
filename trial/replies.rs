//! The trial of the check on replies.

use tokenswarm_common::api::Task;
use tokenswarm_common::check::CheckId;

use crate::draw::{self, Case};
use crate::load::Kind;
use crate::product::measure;
use crate::table::{Count, Table};

/// Every so many replies one is garbage, so over 5% of any 45 in a row are.
const BAD_ONE_IN: std::ops::RangeInclusive<usize> = 1..=15;

pub(crate) struct Outcome {
    has_false_alarm: bool,
    /// None if the cell had too few requests to be sure of bad replies.
    is_named: Option<bool>,
}

pub(crate) fn run(seed: u64) -> Option<Outcome> {
    let Case {
        mut deployment,
        load,
    } = draw::case(seed);
    deployment.fault = None;
    if deployment.service.api().task() != Task::Generate
        || deployment.service.is_whole()
        || matches!(load.kind, Kind::Prefill(_))
    {
        return None;
    }
    let sound = measure(&deployment, &load).run.cells.remove(0);
    let one_in = fastrand::usize(BAD_ONE_IN);
    deployment.habits.garbage_one_in = Some(one_in);
    let broken = measure(&deployment, &load).run.cells.remove(0);
    let answered = broken.requests.map_or(0, |requests| {
        requests.started - requests.unanswered - requests.failed
    });
    Some(Outcome {
        has_false_alarm: sound.has_fault(CheckId::Replies),
        is_named: (answered >= 3 * one_in as u64).then(|| broken.has_fault(CheckId::Replies)),
    })
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!(
        "{} cells with and without bad replies",
        outcomes.len()
    ));
    table.share(
        "cells with over 5% of them are named",
        Count::of(outcomes.iter().filter_map(|outcome| outcome.is_named)),
        99.0..=100.0,
    );
    table.share(
        "sound cells that fail the check",
        Count::of(outcomes.iter().map(|outcome| outcome.has_false_alarm)),
        0.0..=1.0,
    );
}
