//! Did requests fail, for a cause that no other check names?

use tokenswarm_common::cause::Cause;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::Failure;
use tokenswarm_common::result::Status::{ClientLimited, Failed, Saturated, Suspect, Valid};
use tokenswarm_common::units::counted;

use super::case::Finding::{Fail, Pass, Withholds};
use super::case::{Case, Finding, Touches};
use crate::analyze::evidence::Evidence;

pub(super) fn named_elsewhere(evidence: &Evidence) -> u64 {
    Cause::WITH_OWN_CHECKS
        .into_iter()
        .map(|cause| evidence.failures(cause))
        .sum()
}

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let elsewhere = named_elsewhere(evidence);
    let failed = evidence.counts.failed - elsewhere;
    let started = evidence.may_have_failed();
    let ours = case
        .cell
        .failures
        .iter()
        .filter(|failure| !Cause::WITH_OWN_CHECKS.contains(&failure.cause()));
    let Some(commonest) = describe_commonest(ours) else {
        if elsewhere > 0 {
            return Pass("no request failed for a cause that other checks don't name".into());
        }
        let in_the_warmup = evidence.counts.all_failed - evidence.counts.failed;
        if in_the_warmup > 0 && evidence.plan.workload.is_warm() {
            return Withholds(
                Valid,
                Touches::Waits,
                format!(
                    "{} failed in the warm-up, so the streams didn't start together. Look at \
                     the server's log.",
                    counted(in_the_warmup, "request")
                ),
            );
        }
        return Pass(format!(
            "none of {} failed",
            counted(evidence.started(), "request")
        ));
    };

    if case.slo_allows(failed) {
        return Pass(format!(
            "{failed} of {started} requests failed, which the SLO allows. Most were {commonest}"
        ));
    }
    let timeouts =
        evidence.failures(Cause::FirstTokenTimeout) + evidence.failures(Cause::NextTokenTimeout);
    let status = if case.is_saturated() && failed == timeouts {
        Saturated
    } else {
        Suspect
    };
    Fail(
        status,
        format!(
            "{failed} of {started} requests failed, and are left out of the latencies. Most were \
             {commonest}"
        ),
    )
}

/// Why a cell has no figures.
pub(super) fn nothing_usable(case: &Case) -> Finding {
    let requests = case.cell.requests.unwrap_or_default();
    let failed = counted(requests.failed, "request");
    match describe_commonest(case.cell.failures.iter()) {
        Some(_) if case.has_failed(CheckId::ClientResources) => {
            Fail(ClientLimited, format!("{failed} failed in the agents."))
        }
        Some(commonest) if case.evidence.failures(Cause::Refused) == requests.failed => Fail(
            Failed,
            format!(
                "the server was overloaded, and turned every request away. Lower the load. Most were {commonest}"
            ),
        ),
        Some(commonest) => Fail(
            Failed,
            format!("{failed} failed, and there are no usable figures. Most were {commonest}"),
        ),
        None if case.evidence.is_open() && requests.started == 0 => Fail(
            Failed,
            "no request was planned in the window. Raise --duration or --rate.".into(),
        ),
        None if case.evidence.has_whole_replies() => Fail(
            Failed,
            "no reply came in the window. Raise --duration, or ask for less in each request."
                .into(),
        ),
        None => Fail(
            Failed,
            "no token came in the window. Raise --duration, or leave --warmup at auto.".into(),
        ),
    }
}

fn describe_commonest<'a>(failures: impl Iterator<Item = &'a Failure>) -> Option<String> {
    let failure = failures.max_by_key(|failure| failure.count)?;
    let remedy = if failure.cause().is_timeout() {
        "Look at the server's log, or raise --timeout"
    } else {
        "Look at the server's log"
    };
    Some(format!(
        "{}: {}. {remedy}.",
        failure.cause,
        failure.sample.trim_end_matches('.')
    ))
}
