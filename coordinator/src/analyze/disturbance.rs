//! Accidents that make a search's probe fail, whatever its load.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Status};
use tokenswarm_common::units::{MILLISECOND, figure, seconds};

use super::evidence::Evidence;

/// What an agent sends after a longer pause is a burst, and no longer the probe's load.
const LONGEST_PAUSE_NS: u64 = 500 * MILLISECOND;
/// An accident seldom happens twice. If it does, the load may be its cause.
const RERUNS_AFTER_AN_ACCIDENT: usize = 3;
/// An overload shows the same signs, and shows them again.
const RERUNS_IN_DOUBT: usize = 1;

pub(crate) struct Disturbance {
    pub(crate) reason: String,
    /// The probe stands once it has been run again this often.
    pub(crate) most_reruns: usize,
}

/// None if the probe passed, or failed with no sign of an accident.
pub(crate) fn disturbance(cell: &Cell, evidence: &Evidence) -> Option<Disturbance> {
    let has_missed = cell
        .slo
        .iter()
        .any(|objective| objective.holds == Some(false));
    if cell.status.is_trusted()
        && cell.kept_up()
        && !has_missed
        && (cell.slo_met != Some(false) || evidence.counts.all_failed == 0)
    {
        return None;
    }
    let accident = |reason| {
        Some(Disturbance {
            reason,
            most_reruns: RERUNS_AFTER_AN_ACCIDENT,
        })
    };
    let doubt = |reason: &str| {
        Some(Disturbance {
            reason: reason.into(),
            most_reruns: RERUNS_IN_DOUBT,
        })
    };

    if cell.has_fault(CheckId::Server) {
        return accident("the server was lost or restarted".into());
    }
    if cell.has_fault(CheckId::Workers) {
        // Where no list or metrics showed them go, none would show them return.
        let sightings = &evidence.measured.sightings;
        let can_wait = !sightings.changes.is_empty() || sightings.began_otherwise;
        return Some(Disturbance {
            reason: "workers came or went".into(),
            most_reruns: if can_wait {
                RERUNS_AFTER_AN_ACCIDENT
            } else {
                0
            },
        });
    }
    if let Some(part) = evidence
        .measured
        .parts
        .iter()
        .find(|part| part.health.longest_pause_ns > LONGEST_PAUSE_NS)
    {
        return accident(format!(
            "agent {} was paused for {} s",
            part.name,
            figure(seconds(part.health.longest_pause_ns))
        ));
    }
    // Without metrics, this is all that shows of a restart.
    let last_cause = evidence
        .total
        .last_failure
        .as_ref()
        .map(|failure| Cause::from_code(failure.cause));
    let has_failed_with = |cause| evidence.failures(cause) > 0 || last_cause == Some(cause);
    if has_failed_with(Cause::Connect) || has_failed_with(Cause::Cut) {
        return doubt("connections to the server broke");
    }
    // A gateway answers 502, 503 or 504 while the server behind it is away.
    if [Cause::HttpError, Cause::Refused, Cause::StreamError]
        .into_iter()
        .any(has_failed_with)
    {
        return doubt("the server answered with errors");
    }

    if cell.status == Status::ClientLimited {
        return doubt("an agent fell behind");
    }
    if cell.has_fault(CheckId::Stalls) {
        return doubt("the server's streams stalled");
    }
    if cell.has_fault(CheckId::OtherTraffic) {
        return doubt("the server had other clients");
    }
    None
}
