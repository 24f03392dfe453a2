//! The figures of agents' sessions.

use tokenswarm_common::result::Cell;
use tokenswarm_common::units::seconds;
use tokenswarm_stats::ratio;

use crate::analyze::evidence::Evidence;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    let Some(plays) = evidence.plan.workload.plays() else {
        return;
    };
    let counts = &evidence.counts;
    cell.reusable_share = ratio(counts.cacheable_tokens, counts.nominal_tokens);
    cell.reply_share = ratio(counts.quoted_tokens, counts.nominal_tokens);

    // The sessions that end in a window are the short ones, so there it follows from Little's law.
    cell.session_s = if evidence.is_timed() {
        cell.requests_per_s
            .filter(|rate| *rate > 0.0 && counts.failed == 0)
            .map(|rate| f64::from(evidence.plan.load.streams()) * plays.steps / rate)
    } else {
        counts
            .whole_sessions_ns
            .checked_div(counts.whole_sessions)
            .map(seconds)
    };
}
