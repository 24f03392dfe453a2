//! Were the replies plainly broken, or worse under load than on the idle server?
//!
//! The agent's `reply/soundness.rs` says what makes one degenerate.

use tokenswarm_common::result::Replies;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{counted, percent};
use tokenswarm_stats::Proportion;

use super::case::Finding::{Fail, NotApplicable, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::{Evidence, share};

/// A sound model has a bad reply now and then. This is half the share that must never pass.
const MAX_BAD_SHARE: f64 = 0.025;
/// Load has made replies worse if that moved this share of them, and chance would do so this rarely.
const LEAST_WORSENING: f64 = 0.05;
const CHANCE: f64 = 0.002;
const UNDER_LOAD: &str = "Look at the server's cache, kernels and speculation under load";

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let Some(replies) = &case.cell.replies else {
        return NotApplicable;
    };
    if evidence.plan.rules.takes_any_replies {
        return NotMeasured("--any-replies takes them as they are".into());
    }
    let fault = broken(replies)
        .or_else(|| crossed(replies))
        .or_else(|| forgotten(replies, evidence))
        .or_else(|| looping(replies, evidence));
    fault.map_or_else(
        || {
            Pass(format!(
                "{} of {} replies were empty or degenerate",
                replies.empty + replies.degenerate,
                replies.checked
            ))
        },
        |fault| Fail(Suspect, fault),
    )
}

fn broken(replies: &Replies) -> Option<String> {
    let bad = replies.empty + replies.degenerate;
    let what = match &replies.sample {
        Some(sample) if replies.degenerate >= replies.empty => {
            format!("a loop or garbage, such as \"{sample}\"")
        }
        _ if replies.degenerate > 0 => "empty, or a loop of blanks".into(),
        _ => "empty".into(),
    };
    (share(bad, replies.checked) > MAX_BAD_SHARE).then(|| {
        format!(
            "{bad} of {} replies were {what}. Look at the model's weights, quantization and kernels. For dummy weights, pass --any-replies.",
            replies.checked
        )
    })
}

/// A model that only guesses may hit on one.
fn crossed(replies: &Replies) -> Option<String> {
    let crossed = replies
        .crossed
        .filter(|crossed| *crossed > u64::from(!replies.can_recall()))?;
    Some(format!(
        "another request's code was in the reply to {}. {UNDER_LOAD}, and at any proxy.",
        counted(crossed, "request")
    ))
}

/// A warm stream repeats one prompt, so its replies are one sample.
fn independent(some: u64, all: u64, evidence: &Evidence) -> Proportion {
    let samples = if evidence.plan.workload.is_warm() {
        all.min(evidence.streams.into())
    } else {
        all
    };
    Proportion {
        some: (share(some, all) * samples as f64).round() as u64,
        all: samples,
    }
}

fn is_surely_below(lower: Proportion, higher: Proportion) -> bool {
    share(lower.some, lower.all) + LEAST_WORSENING < share(higher.some, higher.all)
        && lower.chance_of_being_below(higher) < CHANCE
}

fn forgotten(replies: &Replies, evidence: &Evidence) -> Option<String> {
    let idle = evidence.idle?;
    let loaded = independent(
        evidence.counts.codes_recalled,
        evidence.counts.codes_asked,
        evidence,
    );
    let [recall, idle_recall] = [replies.recall?, replies.idle_recall?].map(percent);
    is_surely_below(loaded, Proportion { some: idle.codes_recalled, all: idle.codes_asked })
        .then(|| format!("{recall} of the replies held their prompt's code, and {idle_recall} on the idle server. {UNDER_LOAD}."))
}

fn looping(replies: &Replies, evidence: &Evidence) -> Option<String> {
    let lighter = evidence.plan.shown.lighter_loops;
    is_surely_below(
        lighter,
        independent(replies.looped, replies.checked, evidence),
    )
    .then(|| {
        format!(
            "{} of {} replies fell into a loop, and {} of {} at lighter loads. {UNDER_LOAD}.",
            replies.looped, replies.checked, lighter.some, lighter.all
        )
    })
}
