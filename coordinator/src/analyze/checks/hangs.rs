//! Did requests get no token at all, long after the others had theirs?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{counted, figure, percent, seconds};

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

/// Fewer lost requests than this move no figure past its tolerance.
const MAX_LOST_SHARE: f64 = 0.05;
/// A request is lost once it has waited this many times the slowest first token.
const LOST_AFTER_TTFTS: f64 = 3.0;
/// Shorter waits come and go with the hosts' scheduling.
const MIN_WAIT_S: f64 = 2.0;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let counts = &evidence.counts;
    let mean_wait_s = seconds(counts.unanswered_ns) / counts.unanswered.max(1) as f64;
    let waited_too_long = case.cell.ttft_ms.as_ref().is_some_and(|ttft| {
        let slowest_s = ttft.max / 1000.0;
        mean_wait_s > MIN_WAIT_S.max(LOST_AFTER_TTFTS * slowest_s)
    });
    // In a closed loop, a lost request holds its stream for the rest of the cell.
    let lost = if evidence.is_open() {
        share(counts.unanswered, evidence.started())
    } else {
        share(counts.unanswered_ns, evidence.in_window().open_ns)
    };
    if waited_too_long && lost > MAX_LOST_SHARE {
        return Fail(
            Suspect,
            format!(
                "{} had no token after {} s, which is {} of the load. The server or a gateway \
                 lost them: look at its log.",
                counted(counts.unanswered, "request"),
                figure(mean_wait_s),
                percent(lost)
            ),
        );
    }
    Pass("no request waited in vain for a first token".into())
}
