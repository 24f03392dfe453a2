//! What a result shows that its servers can hold, or why it shows nothing.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Range, Status};

/// Of all the replicas that were measured, in the demand's unit.
pub(super) struct Capacity<'a> {
    /// None for a prediction.
    pub(super) cell: Option<&'a Cell>,
    /// A plan is sized from its low end.
    pub(super) range: Range,
    pub(super) is_upper_bound: bool,
    /// No heavier load made the server give way, so the range's high end is none.
    pub(super) may_hold_more: bool,
    pub(super) tokens_per_s_a_unit: f64,
    /// Where it comes from, in sentences.
    pub(super) basis: Vec<String>,
}

pub(super) struct Refusal {
    /// An untrusted cell is the cause.
    pub(super) is_untrusted: bool,
    /// With the run that would answer.
    pub(super) reason: String,
}

impl Refusal {
    pub(super) fn and(self, remedy: &str) -> Self {
        Self {
            reason: format!("{}. {remedy}", self.reason),
            ..self
        }
    }
}

pub(super) fn refuse(reason: impl Into<String>) -> Refusal {
    Refusal {
        is_untrusted: false,
        reason: reason.into(),
    }
}

pub(super) fn distrust(cell: &Cell) -> Refusal {
    Refusal {
        is_untrusted: true,
        reason: format!("cell {} is {}", cell.label(), cell.status.words()),
    }
}

/// Nothing shows that it failed, but what would show that it held is withheld.
pub(super) fn is_undecided(cell: &Cell) -> bool {
    let lacks_waits = cell.slo_met.is_none()
        && cell.status == Status::Valid
        && cell.why_waits_are_withheld().is_some();
    (cell.is_slo_undecided() || lacks_waits) && cell.kept_up()
}

pub(super) fn undecided(cell: &Cell) -> Refusal {
    refuse(match cell.why_waits_are_withheld() {
        Some(reason) => format!(
            "cell {} withholds its times: {}",
            cell.label(),
            reason.trim_end_matches('.')
        ),
        None => format!(
            "cell {} was too short to show whether it meets the SLO",
            cell.label()
        ),
    })
}

pub(super) fn is_servers_limit(failing: &Cell) -> bool {
    failing.status.is_trusted()
        && !is_undecided(failing)
        && !failing.met_the_fleets_limit()
        && !failing.has_fault(CheckId::Quota)
}

/// For a capacity whose next heavier cell, if any, failed for another reason than the server.
pub(super) fn may_hold_more(failing: Option<&Cell>) -> String {
    let why = match failing {
        None => "No heavier load was seen to fail".into(),
        Some(cell) => {
            let what = if cell.status.is_untrusted() {
                format!("is {} and should be run again", cell.status.words())
            } else if is_undecided(cell) {
                "withholds the figures that would show whether it holds".into()
            } else if cell.has_fault(CheckId::Quota) {
                "met a quota on the key".into()
            } else {
                "met the cap on requests in flight".into()
            };
            format!("The next cell, {}, {what}", cell.label())
        }
    };
    format!("{why}. So the server may hold more, and the plan may be too large.")
}
