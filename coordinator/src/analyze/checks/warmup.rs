//! Had the load settled when the window began, and did the requests get far enough in it?
//!
//! A window that opens early holds the load's build-up. And the requests that end in it are the
//! short ones, since the long ones haven't had the time.

use std::time::Duration;

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{counted, percent, rough_time};

use super::case::Finding::{Fail, NotApplicable, Pass, Unclear, Withholds};
use super::case::{Case, Finding, Touches};
use crate::analyze::settling::Settling;
use crate::execute::LONGEST_WARMUP_S;
use crate::plan::Regime;

/// A smaller bias only widens the intervals.
const MAX_BIAS: f64 = 0.1;
/// With more of the window before the longest requests could end, too many of them are missing.
const MAX_EARLY_SHARE: f64 = 0.1;
/// The requests that queue behind the streams' common start reach the p90 from this share on.
const MAX_RAMP_SHARE: f64 = 0.02;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let Some(settling) = Settling::of(evidence) else {
        return of_streams_in_step(case);
    };
    let warmup_s = evidence.window.start;
    let needed_s = warmup_s + settling.early_share * evidence.length_s();
    let found = format!(
        "the warm-up was {warmup_s} s, and the long requests last {}",
        rough_time(Duration::from_secs_f64(settling.lifetime_s))
    );
    let needed = rough_time(Duration::from_secs_f64(needed_s.max(settling.lifetime_s)));
    let cure = if evidence.plan.rules.is_probe {
        format!("It needed {needed}. Unless --warmup is given, later probes get as much.")
    } else {
        format!("Leave --warmup at auto, or give it over {needed}.")
    };
    if warmup_s >= LONGEST_WARMUP_S.into() && settling.lifetime_s > warmup_s {
        return Fail(
            Suspect,
            format!(
                "{found}, so the load never settled. Look for a server that keeps slowing down, \
                 or ask for shorter replies."
            ),
        );
    }
    if settling.bias > MAX_BIAS {
        return Withholds(
            Suspect,
            Touches::Everything,
            format!(
                "{found}, so the window holds the load's build-up, and its figures may be {} \
                 off. {cure}",
                percent(settling.bias)
            ),
        );
    }
    if evidence.is_open() {
        return Pass(found);
    }
    if settling.ramp_share > MAX_RAMP_SHARE {
        return Unclear(
            Touches::Waits,
            format!("{found}, so the window holds the streams' common start. {cure}"),
        );
    }
    if settling.early_share > MAX_EARLY_SHARE {
        return Unclear(
            Touches::Ends,
            format!("{found}, so mostly short ones ended in the window. {cure}"),
        );
    }
    Pass(found)
}

/// In the warm matrix, a time that only some streams have reached is that of the quickest.
fn of_streams_in_step(case: &Case) -> Finding {
    let Case { evidence, cell, .. } = case;
    if evidence.regime != Regime::WarmStreams {
        return NotApplicable;
    }
    let answered = (evidence.started() - evidence.counts.failed - evidence.counts.unanswered)
        .min(evidence.streams.into());
    for (touches, times, reached) in [
        (Touches::Ends, &cell.latency_ms, "ended"),
        (
            Touches::FirstAnswer,
            &cell.first_answer_ms,
            "began to answer",
        ),
    ] {
        if let Some(times) = times
            && times.count < answered
        {
            return Unclear(
                touches,
                format!(
                    "only the quickest {} {reached} in the window. Raise --duration.",
                    counted(times.count, "request")
                ),
            );
        }
    }
    NotApplicable
}
