//! Did stopping the cell early cut off so many requests that its times are too good?
//!
//! An open loop otherwise follows every measured request to its end. A closed loop's window always
//! cuts its last requests off, and the check `warmup` judges that.

use tokenswarm_common::units::{counted, figure};

use super::case::Finding::{NotApplicable, Pass, Unclear};
use super::case::{Case, Finding, Touches};
use crate::analyze::evidence::share;

/// The requests that are cut off are the slow ones. Fewer than this move no percentile far.
const MAX_CUT_OFF_SHARE: f64 = 0.05;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let Some(partial) = evidence.measured.partial else {
        return NotApplicable;
    };
    let unfinished = evidence.counts.unfinished - evidence.counts.abandoned;
    let found = format!(
        "the cell was stopped after {} s of its window, with {} open",
        figure(evidence.length_s()),
        counted(unfinished, "request")
    );
    let are_many =
        |cut_off| evidence.is_open() && share(cut_off, evidence.started()) > MAX_CUT_OFF_SHARE;
    let doubt = || format!("{found}, which may be the slowest. Let it run for longer.");
    if are_many(partial.waiting) {
        Unclear(Touches::Waits, doubt())
    } else if are_many(unfinished) {
        Unclear(Touches::Ends, doubt())
    } else {
        Pass(found)
    }
}
