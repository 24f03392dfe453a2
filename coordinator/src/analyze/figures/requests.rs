//! How many requests there were, and why some failed.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::result::{Cell, Failure, Requests};
use tokenswarm_common::tally::Counts;
use tokenswarm_common::text::one_line;

use crate::analyze::evidence::Evidence;
use crate::plan::Regime;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    // An attempt that was given up before its window has only the warm-up's failures to show.
    if evidence.measured.gave_up
        && evidence.started() == 0
        && let Some(last) = &evidence.total.last_failure
    {
        let failed = evidence.counts.all_failed;
        cell.requests = Some(Requests {
            started: failed,
            failed,
            ..Requests::default()
        });
        cell.failures = vec![failure(last.cause, failed, &last.message)];
        return;
    }
    cell.requests = Some(requests(&evidence.counts, evidence));
    for (cause, failures) in &evidence.total.failures {
        cell.failures
            .push(failure(*cause, failures.count, &failures.sample));
    }
}

pub(super) fn requests(counts: &Counts, evidence: &Evidence) -> Requests {
    Requests {
        started: counts.completed + counts.failed + counts.unfinished,
        completed: counts.completed,
        failed: counts.failed,
        unfinished: counts.unfinished,
        reopened: counts.reopened,
        delayed: counts.delayed,
        held_back: counts.held_back,
        unanswered: counts.unanswered,
        given_up: evidence.given_up().min(counts.unanswered),
        given_up_after_s: None,
        failed_in_warmup: Some(evidence.counts.all_failed - evidence.counts.failed)
            .filter(|failed| *failed > 0 && evidence.regime == Regime::WarmStreams),
    }
}

fn failure(cause: i32, count: u64, sample: &str) -> Failure {
    Failure {
        cause: Cause::from_code(cause).name().into(),
        count,
        sample: one_line(sample, 300),
    }
}
