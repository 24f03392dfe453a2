//! Whether a cell's figures can be trusted. A check fails only on what could move a figure past its tolerance.

mod backlog;
mod client;
mod queue;
mod server;
mod streams;
#[cfg(test)]
mod tests;
mod workload;

use tokenswarm_common::result::{Cell, Check, ClassFigures, Outcome, Status};
use tokenswarm_common::units::{counted, figure, percent};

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
            Fail(..) if is_behind => NotMeasured("an agent fell behind, so the missing tokens may be its own".into()),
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
        findings.extend([("quota", queue::quota(evidence)), ("failures", streams::nothing_usable(cell, is_ours))]);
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
        findings.extend([("backlog", backlog), ("in_flight", backlog::in_flight(evidence, matches!(queue, Fail(..))))]);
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
        ("cache", workload::cache(evidence).excused_if(is_saturated && evidence.intent.is_warm)),
        ("failures", streams::failures(evidence, cell, is_saturated)),
        ("quota", quota),
        ("other_traffic", server::other_traffic(evidence)),
    ]);
    // One request at a time can be refused, but has nothing to queue behind.
    findings.extend((!evidence.intent.is_prefill || matches!(queue, Fail(..))).then_some(("queue", queue)));
    if !evidence.intent.is_prefill {
        findings.extend([
            ("output_size", workload::output_size(evidence)),
            ("concurrency", server::concurrency(evidence).excused_if(is_saturated)),
            ("token_count", server::token_count(evidence).ours_if(is_behind)),
            ("stalls", streams::stalls(evidence).ours_if(is_behind)),
            ("hangs", hangs),
            ("loops", streams::loops(evidence)),
            ("buffering", streams::buffering(evidence)),
        ]);
        findings.extend(
            (!evidence.intent.is_open).then(|| ("steadiness", streams::steadiness(evidence).excused_if(is_saturated))),
        );
        findings.extend(evidence.intent.wants_no_thinking.then(|| ("thinking", workload::thinking(evidence))));
        cell.notes.extend(notes(evidence, cell));
        cell.notes.extend(outliers::notes(evidence));
    }
    conclude(cell, findings);
}

fn conclude(cell: &mut Cell, findings: Vec<(&str, Finding)>) {
    cell.status = findings
        .iter()
        .filter_map(|(_, finding)| if let Fail(status, _) = finding { Some(*status) } else { None })
        .min()
        .unwrap_or(Status::Valid);
    let check = |(name, finding): (&str, _)| {
        let (outcome, detail) = match finding {
            Pass(detail) => (Outcome::Pass, detail),
            Fail(_, detail) => (Outcome::Fail, detail),
            NotMeasured(detail) => (Outcome::NotMeasured, detail),
        };
        Check { name: name.into(), outcome, detail }
    };
    cell.checks = findings.into_iter().map(check).collect();
}

/// What is worth knowing, and no reason for distrust.
fn notes(evidence: &Evidence, cell: &Cell) -> Vec<String> {
    let counts = &evidence.counts;
    let unanswered = counts.unanswered;
    let stalls = streams::Stalls::of(evidence);
    let chunks_a_stream = share(counts.chunks, evidence.intent.streams.into());
    let notes = [
        evidence.measured.was_cut_short.then(|| "The window was cut short, because the SLO could no longer be met.".into()),
interference(cell),
cell.latency_ms.as_ref().filter(|latency| evidence.intent.is_open && evidence.is_timed() && (latency.min / 1000.0 - evidence.window.start) > evidence.length_s() / 20.0).map(|_| {
    "The window began before the first request had ended, so it holds the load's build-up and understates it. Leave --warmup at auto.".into()
}),
(evidence.is_timed() && !evidence.intent.is_varied && chunks_a_stream < 20.0).then(|| {
            let (chunks, edge) = (figure(chunks_a_stream), percent(1.0 / chunks_a_stream));
            format!("The window held only {chunks} chunks a stream, so one more or less moves the total by {edge}. Raise --duration.")
        }),
        (counts.looped > 0 && !evidence.may_speculate()).then(|| {
            format!(
                "The output looped in {}. Without speculation that doesn't change the speed.",
                counted(counts.looped, "request")
            )
        }),
        (stalls.explained > 0.01).then(|| {
            format!(
                "Streams stood still for {} of their time while others' prompts were prefilled.",
                percent(stalls.explained)
            )
        }),
        (share(unanswered, evidence.started()) > if evidence.intent.is_open { 0.0 } else { 0.1 }).then(|| {
            format!(
                "{} had no token by the end, so the TTFT leaves out the longest waits.",
                counted(unanswered, "request")
            )
        }),
        (counts.reopened > 0).then(|| {
            format!("{} went out again because an idle connection had died.", counted(counts.reopened, "request"))
        }),
        (share(counts.unstamped_chunks, counts.chunks) > 0.01).then(|| {
            format!(
                "{} of chunks were timed when read, for want of a kernel stamp.",
                percent(share(counts.unstamped_chunks, counts.chunks))
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// What a class of much longer prompts does to the streams of the shortest.
fn interference(cell: &Cell) -> Option<String> {
    let by_prompt = |a: &&ClassFigures, b: &&ClassFigures| {
        a.prompt_tokens_mean.partial_cmp(&b.prompt_tokens_mean).unwrap_or(std::cmp::Ordering::Equal)
    };
    let (short, long) = (cell.classes.iter().min_by(by_prompt)?, cell.classes.iter().max_by(by_prompt)?);
    let (gaps, tokens) = (short.chunk_gap_ms.as_ref()?, long.prompt_tokens_mean?);
    (tokens >= 8.0 * short.prompt_tokens_mean?).then(|| format!(
        "Beside prompts of {} tokens ({}), the streams of {} stood still for up to {} ms; their usual gap is {} ms.",
        figure(tokens), long.name, short.name, figure(gaps.max), figure(gaps.p50)
    ))
}
