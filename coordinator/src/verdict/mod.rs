//! Whether a cell's figures can be trusted. A check fails only on what could move a figure past its tolerance.

mod backlog;
mod client;
mod notes;
mod queue;
mod server;
mod streams;
#[cfg(test)]
mod tests;
mod workload;

use tokenswarm_common::result::{Cell, Check, Outcome, Status};

use crate::evidence::Evidence;
use crate::{figures, outliers};

/// What one check found. A failure gives the figure and the remedy.
#[derive(Debug, PartialEq)]
enum Finding {
    Pass(String),
    Fail(Status, String),
    NotMeasured(String),
}

use Finding::{Fail, NotMeasured, Pass};

impl Finding {
    /// Tokens that an agent left unread are no sign that the server held them back.
    fn ours_if(self, is_behind: bool) -> Self {
        match self {
            Fail(..) if is_behind => {
                NotMeasured("an agent fell behind, so the missing tokens may be its own".into())
            }
            other => other,
        }
    }

    /// Overload explains what it would otherwise be suspect to see.
    fn excused_if(self, is_saturated: bool) -> Self {
        match self {
            Fail(Status::Suspect, _) if is_saturated => {
                NotMeasured("the server was saturated, which excuses this".into())
            }
            other => other,
        }
    }
}

fn without_metrics(evidence: &Evidence) -> Finding {
    NotMeasured(match evidence.has_mixed_readings {
        true => "the metrics came from different processes, as behind a balancer. Name the workers with --metrics-url"
            .into(),
        false if evidence.readings.before.is_some() => {
            "the window held too few readings of the server's metrics".into()
        }
        false => "the server shows no metrics".into(),
    })
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Gives the cell its figures, checks, notes and status.
pub(crate) fn judge(cell: &mut Cell, evidence: &Evidence) {
    figures::count(cell, evidence);
    let mut findings = vec![("client_resources", client::resources(evidence))];
    // In a heavy overload, the tokens in an open loop's window are all of requests from before it.
    let has_tokens = evidence.counts.chunks > 0
        || evidence.intent.is_open && evidence.tokens(&evidence.in_window(&evidence.total)) > 0.0;
    let has_figures = has_tokens
        && evidence.length_s() > 0.0
        && evidence.counts.failed < evidence.started() + evidence.counts.held_back;
    if evidence.measured.gave_up || !has_figures {
        let is_ours = matches!(findings[0].1, Fail(..));
        findings.extend([
            ("quota", queue::quota(evidence)),
            ("failures", streams::nothing_usable(cell, is_ours)),
        ]);
        return conclude(cell, findings);
    }
    figures::measure(cell, evidence);

    let (queue, quota) = (queue::queue(evidence), queue::quota(evidence));
    let hangs = streams::hangs(evidence, cell).excused_if(matches!(queue, Fail(..)));
    if evidence.intent.is_open {
        // Requests that were lost pile up too, beside others that are served at once.
        let backlog = if matches!(hangs, Fail(..)) {
            NotMeasured("requests hung".into())
        } else {
            backlog::backlog(evidence, cell)
        };
        findings.extend([
            ("backlog", backlog),
            (
                "in_flight",
                backlog::in_flight(evidence, matches!(queue, Fail(..))),
            ),
        ]);
    }
    let is_saturated = findings
        .iter()
        .map(|(_, finding)| finding)
        .chain([&queue, &quota])
        .any(|finding| matches!(finding, Fail(Status::Saturated, _)));
    let lag = client::lag(evidence, cell);
    let is_behind = matches!(lag, Fail(..));
    findings.extend([
        ("client_lag", lag),
        ("prompt_size", workload::prompt_size(evidence)),
        (
            "cache",
            workload::cache(evidence).excused_if(
                is_saturated && evidence.intent.is_warm && workload::may_have_evicted(evidence),
            ),
        ),
        ("failures", streams::failures(evidence, cell, is_saturated)),
        ("quota", quota),
        ("other_traffic", server::other_traffic(evidence)),
    ]);
    // One request at a time can be refused, but has nothing to queue behind.
    findings.extend(
        (!evidence.intent.is_prefill || matches!(queue, Fail(..))).then_some(("queue", queue)),
    );
    if !evidence.intent.is_prefill {
        findings.extend([
            ("output_size", workload::output_size(evidence)),
            (
                "concurrency",
                server::concurrency(evidence).excused_if(is_saturated),
            ),
            (
                "token_count",
                server::unlike_chunks(evidence, cell)
                    .unwrap_or_else(|| server::token_count(evidence).ours_if(is_behind)),
            ),
            ("stalls", streams::stalls(evidence).ours_if(is_behind)),
            ("hangs", hangs),
            ("loops", streams::loops(evidence)),
            ("buffering", streams::buffering(evidence)),
        ]);
        findings.extend((!evidence.intent.is_open).then(|| {
            (
                "steadiness",
                streams::steadiness(evidence, cell).excused_if(is_saturated),
            )
        }));
        findings.extend(
            evidence
                .intent
                .wants_no_thinking
                .then(|| ("thinking", workload::thinking(evidence))),
        );
        cell.notes.extend(notes::notes(evidence, cell));
        cell.notes.extend(outliers::notes(evidence));
    }
    conclude(cell, findings);
}

fn conclude(cell: &mut Cell, findings: Vec<(&str, Finding)>) {
    cell.status = findings
        .iter()
        .filter_map(|(_, finding)| {
            if let Fail(status, _) = finding {
                Some(*status)
            } else {
                None
            }
        })
        .min()
        .unwrap_or(Status::Valid);
    let check = |(name, finding): (&str, _)| {
        let (outcome, detail) = match finding {
            Pass(detail) => (Outcome::Pass, detail),
            Fail(_, detail) => (Outcome::Fail, detail),
            NotMeasured(detail) => (Outcome::NotMeasured, detail),
        };
        Check {
            name: name.into(),
            outcome,
            detail,
        }
    };
    cell.checks = findings.into_iter().map(check).collect();
}
