//! The share of a cell's requests that met the whole SLO, and their rate.

use tokenswarm_common::result::Cell;
use tokenswarm_common::tally::Counts;
use tokenswarm_stats::ratio;

use crate::analyze::evidence::Evidence;

/// None without an SLO.
pub(super) fn attainment(counts: &Counts, evidence: &Evidence) -> Option<f64> {
    evidence.plan.rules.slo.as_ref()?;
    ratio(counts.slo_met, counts.slo_met + counts.slo_missed)
}

pub(super) fn add_goodput(cell: &mut Cell, evidence: &Evidence) {
    let counts = &evidence.counts;
    let token_share = ratio(
        counts.slo_met_tokens,
        counts.slo_met_tokens + counts.slo_missed_tokens,
    );
    tokenswarm_decide::slo::add_goodput(
        cell,
        counts.slo_met + counts.slo_missed,
        token_share.or(Some(0.0)),
    );
}
