//! How a cell stands against the SLO.

use tokenswarm_common::result::{Cell, Objective};
use tokenswarm_common::tally::{Attainment, Counts};
use tokenswarm_stats::ratio;

use crate::analyze::evidence::{Evidence, share};

/// The share of requests that met every limit.
pub(super) fn attainment(counts: &Counts) -> Option<f64> {
    ratio(counts.slo_met, counts.slo_met + counts.slo_missed)
}

pub(super) fn add_attainment(cell: &mut Cell, evidence: &Evidence) {
    let Some(slo) = &evidence.plan.rules.slo else {
        return;
    };
    // Agents know the limits by their order, which skips the error rate.
    let mut limits = (0..).map(|place| {
        evidence
            .total
            .limits
            .get(&place)
            .copied()
            .unwrap_or_default()
    });
    for clause in &slo.clauses {
        let Attainment { met, missed } = match clause.limit {
            Some(_) => limits.next().unwrap_or_default(),
            None => served_or_not(evidence),
        };
        let holds = (met + missed > 0).then(|| clause.holds(met, missed));
        if holds.is_none() {
            cell.notes.push(format!(
                "No request got far enough to judge {}, so the SLO doesn't count as met. Raise \
                 --duration.",
                clause.text
            ));
        }
        cell.slo.push(Objective {
            clause: clause.text.clone(),
            holds,
            requests_met: met,
            requests_missed: missed,
        });
    }
    cell.slo_met = Some(
        cell.slo
            .iter()
            .all(|objective| objective.holds == Some(true)),
    );
    cell.slo_attainment = attainment(&evidence.counts);
}

/// For the error rate.
fn served_or_not(evidence: &Evidence) -> Attainment {
    let counts = &evidence.counts;

    Attainment {
        met: counts.completed + counts.unfinished - counts.unanswered,
        missed: counts.failed + counts.held_back + evidence.given_up(),
    }
}

pub(super) fn add_goodput(cell: &mut Cell, evidence: &Evidence) {
    let Some(attainment) = cell.slo_attainment else {
        return;
    };
    let counts = &evidence.counts;
    let good_share = ratio(
        counts.slo_met_tokens,
        counts.slo_met_tokens + counts.slo_missed_tokens,
    );
    // The rate is of the requests that were served, and the attainment of all.
    let served = 1.0
        - share(
            counts.failed + counts.held_back,
            counts.slo_met + counts.slo_missed,
        );
    let of_served = if attainment > 0.0 {
        (attainment / served).min(1.0)
    } else {
        0.0
    };
    cell.goodput_requests_per_s = cell.requests_per_s.map(|rate| rate * of_served);
    cell.goodput_tokens_per_s = cell
        .output_tokens_per_s
        .map(|rate| rate * good_share.unwrap_or(0.0));
}
