//! Did the server keep up with an open loop?

use tokenswarm_common::result::Status::{ClientLimited, Saturated};
use tokenswarm_common::result::{Cell, Phase};
use tokenswarm_common::statistics::batch_means;
use tokenswarm_common::tally::AFTER_WINDOW;
use tokenswarm_common::units::{counted, figure, seconds};
use tokenswarm_proto::v1::Second;

use super::{Fail, Finding, NotMeasured, Pass, share};
use crate::evidence::Evidence;

/// A backlog shows as waits that grow or, where the server admits everything, as ever more open requests. Both of the
/// window's last two fifths must exceed both of its first two, which one burst can't do.
pub(super) fn backlog(evidence: &Evidence, cell: &Cell) -> Finding {
    let (unserved, planned) = (
        evidence.counts.unanswered + evidence.counts.held_back,
        evidence.started() + evidence.counts.held_back,
    );
    if share(unserved, planned) > 0.05 {
        return Fail(
            Saturated,
            format!(
                "{unserved} of {planned} requests were still waiting long after the window, so the server can't hold this rate. Lower it."
            ),
        );
    }

    let last_planned = evidence
        .total
        .seconds
        .range(..AFTER_WINDOW)
        .rfind(|(_, second)| second.planned > 0)
        .map_or(0, |(at, _)| at + 1);
    let span = evidence.window.start as u32..if evidence.is_timed() {
        evidence.window.end as u32
    } else {
        last_planned
    };
    let fifths = |value: fn(Second) -> f64| {
        batch_means(
            &span
                .clone()
                .map(|at| value(evidence.second(at)))
                .collect::<Vec<_>>(),
        )
    };
    let (Some(planned), Some(waited), Some(open)) = (
        fifths(|second| second.planned as f64),
        fifths(|second| seconds(second.planned_wait_ns)),
        fifths(|second| seconds(second.open_ns)),
    ) else {
        return NotMeasured("requests were planned for under 5 s".into());
    };
    let fifth_s = span.len() as f64 / 5.0;
    if planned.iter().any(|rate| rate * fifth_s < 2.0) {
        return NotMeasured("a fifth of the window had under two requests".into());
    }
    let rises = |[a, b, _, d, e]: [f64; 5], factor: f64, least: f64| {
        d.min(e) > a.max(b) * factor && e - a > least
    };
    let waits: [f64; 5] = std::array::from_fn(|fifth| waited[fifth] / planned[fifth]);
    let found = format!(
        "the mean wait for a first token went from {} to {} s, and the open requests from {} to {}",
        figure(waits[0]),
        figure(waits[4]),
        figure(open[0]),
        figure(open[4])
    );
    // Two hundredths of the time is what an overload of 2% adds to the wait.
    let waits_grow = rises(waits, 1.2, (0.02 * 4.0 * fifth_s).max(0.25))
        && waits.is_sorted_by(|a, b| *a < b * 1.1);
    let has_built_up = cell
        .latency_ms
        .as_ref()
        .is_some_and(|latency| evidence.window.start + fifth_s >= latency.mean / 1000.0);
    let open_grow = rises(
        open,
        1.3,
        (0.05 * planned[2] * 4.0 * fifth_s).max(3.0 * open[0].sqrt() + 2.0),
    );
    if waits_grow || open_grow && evidence.is_timed() && has_built_up {
        Fail(
            Saturated,
            format!(
                "{found}, so the server can't hold this rate, and its latencies depend on the cell's length. Lower the rate."
            ),
        )
    } else if open_grow && cell.phase == Phase::Rate {
        NotMeasured(format!(
            "{found}, in a cell too short to tell a backlog from its ramp"
        ))
    } else {
        Pass(found)
    }
}

pub(super) fn in_flight(evidence: &Evidence, is_server_behind: bool) -> Finding {
    let counts = &evidence.counts;
    let found = format!(
        "the cap on requests in flight delayed {} and held back {}",
        counted(counts.delayed, "request"),
        counts.held_back
    );
    match evidence.intent.has_own_cap {
        _ if counts.held_back == 0 && share(counts.delayed, evidence.started()) <= 0.01 => {
            Pass(found)
        }
        true => Fail(
            Saturated,
            format!("{found}. Lower the rate, or raise --max-in-flight."),
        ),
        false if is_server_behind => Fail(
            Saturated,
            format!("{found}, behind the server's own queue. Lower the rate."),
        ),
        false => Fail(
            ClientLimited,
            format!(
                "{found}, and it is what the agents can carry. Raise their limits, or add an agent."
            ),
        ),
    }
}
