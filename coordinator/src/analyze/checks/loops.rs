//! Did the output repeat itself, on a server that is faster for that?

use tokenswarm_common::result::Status::Suspect;

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

/// A loop is guessed almost perfectly, so even this share of requests lifts the throughput.
const MAX_LOOPED_SHARE: f64 = 0.05;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let looped = evidence.counts.looped;
    let started = evidence.started();
    let found = format!("the output looped in {looped} of {started} requests");
    if evidence.may_speculate() && share(looped, started) > MAX_LOOPED_SHARE {
        return Fail(
            Suspect,
            format!(
                "{found}, and speculation guesses a loop too well. Raise --temperature, lower \
                 --max-tokens, or pass --respect-eos."
            ),
        );
    }
    Pass(found)
}
