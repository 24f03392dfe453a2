//! What a check is given, and what it gives back.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Check, Outcome, Status};

use crate::analyze::evidence::Evidence;

pub(super) struct Case<'a> {
    pub(super) evidence: &'a Evidence,
    /// With its figures.
    pub(super) cell: &'a Cell,
    /// Of the checks above this one in the table.
    pub(super) earlier: &'a [(CheckId, Finding)],
}

impl Case<'_> {
    pub(super) fn has_failed(&self, check: CheckId) -> bool {
        self.earlier
            .iter()
            .any(|(id, finding)| *id == check && finding.status().is_some())
    }

    /// The server kept a queue, shed load or fell behind, or a quota or the user's cap was reached.
    pub(super) fn is_saturated(&self) -> bool {
        self.earlier
            .iter()
            .any(|(_, finding)| finding.status() == Some(Status::Saturated))
    }

    /// For a check that needs the server's metrics, and lacks them.
    pub(super) fn without_metrics(&self) -> Finding {
        let reason = if self.evidence.has_mixed_readings {
            "the metrics came from different processes, as behind a balancer. Name the workers \
             with --metrics-url"
        } else if self.evidence.readings.before.is_some() {
            "the window held too few readings of the server's metrics"
        } else {
            "the server shows no metrics"
        };
        Finding::NotMeasured(reason.into())
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    /// With the figure that it found.
    Pass(String),
    /// With what this makes the cell, the figure, and the remedy.
    Fail(Status, String),
    /// With the evidence that was lacking.
    NotMeasured(String),
    /// The cell doesn't list this check.
    NotApplicable,
}

impl Finding {
    /// None unless it is a failure.
    pub(super) fn status(&self) -> Option<Status> {
        match self {
            Self::Fail(status, _) => Some(*status),
            Self::Pass(_) | Self::NotMeasured(_) | Self::NotApplicable => None,
        }
    }

    pub(super) fn into_check(self, id: CheckId) -> Option<Check> {
        match self {
            Self::Pass(detail) => Some(Check::new(id, Outcome::Pass, detail)),
            Self::Fail(_, detail) => Some(Check::new(id, Outcome::Fail, detail)),
            Self::NotMeasured(detail) => Some(Check::new(id, Outcome::NotMeasured, detail)),
            Self::NotApplicable => None,
        }
    }
}
