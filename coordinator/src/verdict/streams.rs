//! Did the streams flow as streams should?

use tokenswarm_common::result::Cell;
use tokenswarm_common::result::Status::{ClientLimited, Failed, Saturated, Suspect};
use tokenswarm_common::statistics::batch_means;
use tokenswarm_common::units::{counted, figure, percent, seconds};
use tokenswarm_proto::v1::{Cause, Counts};

use super::{Fail, Finding, NotMeasured, Pass, share};
use crate::evidence::Evidence;

fn commonest_failure(cell: &Cell, is_counted: impl Fn(&str) -> bool) -> Option<String> {
    let failure = cell
        .failures
        .iter()
        .filter(|failure| is_counted(&failure.cause))
        .max_by_key(|failure| failure.count)?;
    let remedy = if failure.cause.ends_with("timeout") {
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

/// For a cell without figures.
pub(super) fn nothing_usable(cell: &Cell, is_ours: bool) -> Finding {
    let failed = counted(
        cell.requests.map_or(0, |requests| requests.failed),
        "request",
    );
    match commonest_failure(cell, |_| true) {
        Some(_) if is_ours => Fail(ClientLimited, format!("{failed} failed in the agents.")),
        Some(failure) => Fail(
            Failed,
            format!("{failed} failed, and there are no usable figures. Most were {failure}"),
        ),
        None if cell.phase.is_open()
            && cell.requests.is_some_and(|requests| requests.started == 0) =>
        {
            Fail(
                Failed,
                "no request was planned in the window. Raise --duration or --rate.".into(),
            )
        }
        None => Fail(
            Failed,
            "no token came in the window. Raise --duration, or leave --warmup at auto.".into(),
        ),
    }
}

pub(super) fn failures(evidence: &Evidence, cell: &Cell, is_saturated: bool) -> Finding {
    let of = |causes: &[Cause]| {
        causes
            .iter()
            .map(|cause| evidence.failures(*cause))
            .sum::<u64>()
    };
    let elsewhere = of(&[Cause::Refused, Cause::Quota, Cause::ClientResources]);
    let timeouts = of(&[Cause::FirstTokenTimeout, Cause::NextTokenTimeout]);
    let (failed, started) = (evidence.counts.failed - elsewhere, evidence.started());
    let is_counted = |cause: &str| !matches!(cause, "refused" | "quota" | "client_resources");
    match commonest_failure(cell, is_counted) {
        None if elsewhere > 0 => {
            Pass("no request failed for a cause that other checks don't name".into())
        }
        None => Pass(format!("none of {} failed", counted(started, "request"))),
        Some(failure)
            if let Some(slo) = &evidence.intent.slo
                && share(failed, started) <= slo.allowed_failures() + 1e-9 =>
        {
            Pass(format!(
                "{failed} of {started} requests failed, which the SLO allows. Most were {failure}"
            ))
        }
        Some(failure) => {
            let status = if is_saturated && failed == timeouts {
                Saturated
            } else {
                Suspect
            };
            Fail(
                status,
                format!(
                    "{failed} of {started} requests failed, and are left out of the latencies. Most were {failure}"
                ),
            )
        }
    }
}

/// Shares of the time that requests were open.
pub(super) struct Stalls {
    pub(super) explained: f64,
    unexplained: f64,
}

impl Stalls {
    /// While one request waits for its first token, its prefill can hold up all the others.
    pub(super) fn of(evidence: &Evidence) -> Self {
        let others = u64::from(evidence.intent.streams.saturating_sub(1));
        let first = evidence.window.start as u32;
        let seconds = evidence
            .total
            .seconds
            .range(first..)
            .map(|(_, second)| second);
        let explained: u64 = seconds
            .map(|second| {
                second
                    .stalled_ns
                    .min(second.waiting_ns.saturating_mul(others))
            })
            .sum();
        // A wait is prefill only as far as there were tokens to prefill, at a CPU's 20 a second.
        let uncached = evidence.prompt_tokens() * (1.0 - evidence.cached_share().unwrap_or(0.0));
        let explained =
            explained.min((uncached * (evidence.started() * others) as f64 / 20.0 * 1e9) as u64);
        let window = evidence.in_window(&evidence.total);
        Self {
            explained: share(explained, window.open_ns),
            unexplained: share(window.stalled_ns - explained, window.open_ns),
        }
    }
}

/// Requests that got no token at all, long after the others had theirs.
pub(super) fn hangs(evidence: &Evidence, cell: &Cell) -> Finding {
    let Counts {
        unanswered,
        unanswered_ns,
        ..
    } = evidence.counts;
    let wait = seconds(unanswered_ns) / unanswered.max(1) as f64;
    let longest = cell
        .ttft_ms
        .as_ref()
        .map_or(f64::MAX, |ttft| ttft.max / 1000.0);
    let lost = if evidence.intent.is_open {
        share(unanswered, evidence.started())
    } else {
        share(unanswered_ns, evidence.in_window(&evidence.total).open_ns)
    };
    if lost > 0.05 && wait > (3.0 * longest).max(2.0) {
        let found = format!(
            "{} had no token after {} s, which is {} of the load",
            counted(unanswered, "request"),
            figure(wait),
            percent(lost)
        );
        return Fail(
            Suspect,
            format!("{found}. The server or a gateway lost them: look at its log."),
        );
    }
    Pass("no request waited in vain for a first token".into())
}

pub(super) fn stalls(evidence: &Evidence) -> Finding {
    let (stalled, silent) = (Stalls::of(evidence).unexplained, evidence.counts.silent);
    let found = format!(
        "streams stood still for {} of their time, beyond what others' prefill explains",
        percent(stalled)
    );
    if stalled <= 0.05 {
        return Pass(found);
    }
    if evidence.preemptions() > 0.0 {
        return NotMeasured("the server preempted requests, which excuses this".into());
    }
    let still = if silent > 0 {
        format!("; {} ended in silence", counted(silent, "stream"))
    } else {
        String::new()
    };
    Fail(
        Suspect,
        format!(
            "{found}{still}. A tool or reasoning parser may hold tokens back (try --endpoint completions), or the server paused: look at its log."
        ),
    )
}

pub(super) fn loops(evidence: &Evidence) -> Finding {
    let (looped, started) = (evidence.counts.looped, evidence.started());
    let found = format!("the output looped in {looped} of {started} requests");
    if evidence.may_speculate() && share(looped, started) > 0.05 {
        return Fail(
            Suspect,
            format!(
                "{found}, and speculation guesses a loop too well. Raise --temperature, lower --max-tokens, or pass --respect-eos."
            ),
        );
    }
    Pass(found)
}

/// Streams that wait and decode in step can give a short window only one of the two. Whole requests tell the true speed.
fn part_of_a_cycle(evidence: &Evidence, cell: &Cell) -> Option<String> {
    let (life_s, wait_s) = (
        cell.latency_ms.as_ref()?.mean / 1000.0,
        cell.ttft_ms.as_ref()?.mean / 1000.0,
    );
    let (whole, found) = (
        f64::from(evidence.intent.streams) * cell.output_tokens_mean? / life_s,
        cell.output_tokens_per_s?,
    );
    (evidence.length_s() < life_s && wait_s > life_s / 5.0 && found.max(whole) > 1.5 * found.min(whole)).then(|| {
        format!(
            "a request took {} s, {} of them before its first token, so the window held only a part of that. Whole \
             requests ran at {} tok/s in all. Raise --duration, or use --requests.",
            figure(life_s),
            figure(wait_s),
            figure(whole)
        )
    })
}

/// Drift is when both of the first two fifths of the window differ from both of the last two. One bad fifth can't do it.
pub(super) fn steadiness(evidence: &Evidence, cell: &Cell) -> Finding {
    if !evidence.is_timed() {
        return NotMeasured("a cell of a number of requests ramps and drains".into());
    }
    if evidence.intent.is_varied {
        return NotMeasured("requests of many sizes make the speed swing".into());
    }
    if let Some(found) = part_of_a_cycle(evidence, cell) {
        return Fail(Suspect, found);
    }
    let Some([a, b, _, d, e]) = batch_means(&evidence.tokens_by_second()) else {
        return NotMeasured("the window is under 5 s".into());
    };
    let (intent, counts) = (&evidence.intent, &evidence.counts);
    if counts.chunks < 25 * u64::from(intent.streams) {
        return NotMeasured("the window held under 25 chunks a stream".into());
    }
    // Streams slow down as their context grows, and pause together when their requests end together.
    let window = evidence.in_window(&evidence.total);
    let grown =
        (evidence.tokens(&window) / f64::from(intent.streams)).min(intent.max_tokens.into());
    // A host's noise lasts for seconds, so a short window must show more. Reading the weights costs a step no
    // less than 2,048 tokens of context do.
    let noise = 1.25 + 3.0 / evidence.length_s();
    let allowed =
        noise * (1.0 + grown / (evidence.prompt_tokens() + 2048.0 / f64::from(intent.streams)));
    let pause =
        (seconds(window.waiting_ns) / evidence.started() as f64 / (evidence.length_s() / 5.0))
            .min(1.0);
    let found = format!(
        "the window began at {} tok/s and ended at {}",
        figure((a + b) / 2.0),
        figure((d + e) / 2.0)
    );
    if a.min(b) * (1.0 - pause) > d.max(e) * allowed
        || d.min(e) * (1.0 - pause) > a.max(b) * allowed
    {
        return Fail(
            Suspect,
            format!(
                "{found}. Look for throttling or other work on the server, or give it a longer --warmup."
            ),
        );
    }
    Pass(found)
}

pub(super) fn buffering(evidence: &Evidence) -> Finding {
    let bunched = share(evidence.counts.bunched_chunks, evidence.counts.chunks);
    let found = format!(
        "{} of chunks came together with the one before",
        percent(bunched)
    );
    // Some engines send a step's accepted tokens as separate chunks, but not dozens at a time.
    let allowed = if evidence.speculates() { 0.92 } else { 0.7 };
    if (1..=2 * evidence.counts.completed).contains(&evidence.counts.chunks)
        && evidence.observed_tokens_per_chunk() >= 16.0
    {
        Fail(
            Suspect,
            "replies came whole, in one or two chunks, so the TTFT is their latency. Turn on streaming in the gateway."
                .into(),
        )
    } else if evidence.counts.chunks < 30 {
        NotMeasured("the window held under 30 chunks".into())
    } else if bunched > allowed {
        Fail(
            Suspect,
            format!(
                "{found}, so TTFT and gaps are a proxy's. Turn its buffering off (nginx: proxy_buffering off, gzip off)."
            ),
        )
    } else {
        Pass(found)
    }
}
