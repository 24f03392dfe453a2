//! Did the cap on requests in flight change an open loop's schedule?

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::Status::{ClientLimited, Saturated};
use tokenswarm_common::units::counted;

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

/// Fewer delayed requests than this move no percentile up to p99.
const MAX_DELAYED_SHARE: f64 = 0.01;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let counts = &evidence.counts;
    let found = format!(
        "the cap on requests in flight delayed {} and held back {}",
        counted(counts.delayed, "request"),
        counts.held_back
    );
    if counts.held_back == 0 && share(counts.delayed, evidence.started()) <= MAX_DELAYED_SHARE {
        return Pass(found);
    }
    if evidence.plan.rules.max_in_flight.is_some() {
        Fail(
            Saturated,
            format!("{found}. Lower the rate, or raise --max-in-flight."),
        )
    } else if case.has_failed(CheckId::Queue) {
        Fail(
            Saturated,
            format!("{found}, behind the server's own queue. Lower the rate."),
        )
    } else {
        Fail(
            ClientLimited,
            format!(
                "{found}, and that is all the agents can hold open. Raise their limits, or add an \
                 agent."
            ),
        )
    }
}
