//! What a check is given, and what it gives back.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Check, Outcome, Status};
use tokenswarm_common::slo::ROUNDING;

use crate::analyze::evidence::{Evidence, share};

pub(super) struct Case<'a> {
    pub(super) evidence: &'a Evidence,
    /// With its figures.
    pub(super) cell: &'a Cell,
    /// The share of requests that the SLO lets fail.
    pub(super) allowed_failures: f64,
    /// Of the checks above this one in the table.
    pub(super) earlier: &'a [(CheckId, Finding)],
}

impl Case<'_> {
    pub(super) fn slo_allows(&self, failures: u64) -> bool {
        share(failures, self.evidence.may_have_failed()) <= self.allowed_failures + ROUNDING
    }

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

    /// A sentence with what the server said of such a failure, which may hold a `Retry-After`.
    pub(super) fn quote(&self, cause: Cause) -> String {
        match self
            .cell
            .failures
            .iter()
            .find(|failure| failure.cause() == cause)
        {
            Some(failure) => format!(" It said: {}.", failure.sample.trim_end_matches('.')),
            None => String::new(),
        }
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
    /// A failure that withholds only the figures that it touches. Its status may be `valid`.
    Withholds(Status, Touches, String),
    /// The evidence can't clear these figures, so they are withheld, though nothing is known to be
    /// wrong.
    Unclear(Touches, String),
    /// With the evidence that was lacking.
    NotMeasured(String),
    /// The cell doesn't list this check.
    NotApplicable,
}

/// The figures that a doubt touches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::analyze) enum Touches {
    /// The rates and all times.
    Everything,
    /// The times that hold a request's wait for its first token.
    Waits,
    /// What only a request that got far enough has: its latency, its length and its first answer.
    Ends,
    FirstAnswer,
    Gaps,
    /// The time between tokens, and each user's speed.
    Tpot,
    /// All that depends on when the first chunks came: any time but the latency.
    Arrivals,
    CachedShare,
}

impl Touches {
    pub(in crate::analyze) fn time(self, metric: Metric) -> bool {
        use Touches::{Arrivals, Ends, Everything, FirstAnswer, Gaps, Tpot, Waits};
        let touched_by: &[Self] = match metric {
            Metric::Ttft | Metric::TtftFromSchedule => &[Everything, Waits, Arrivals],
            Metric::FirstAnswer => &[Everything, Waits, Arrivals, Ends, FirstAnswer],
            Metric::Latency | Metric::LatencyFromSchedule => &[Everything, Waits, Ends],
            Metric::Tpot => &[Everything, Arrivals, Tpot],
            Metric::ChunkGap | Metric::LongestGap => &[Everything, Arrivals, Gaps],
            Metric::Connect | Metric::SendLag => &[],
        };
        touched_by.contains(&self)
    }
}

#[derive(Clone)]
pub(in crate::analyze) struct Doubt {
    pub(in crate::analyze) check: CheckId,
    pub(in crate::analyze) touches: Touches,
    /// With the cure.
    pub(in crate::analyze) reason: String,
}

impl Finding {
    pub(super) fn doubt(&self, check: CheckId) -> Option<Doubt> {
        match self {
            Self::Withholds(_, touches, reason) | Self::Unclear(touches, reason) => Some(Doubt {
                check,
                touches: *touches,
                reason: reason.clone(),
            }),
            Self::Pass(_) | Self::Fail(..) | Self::NotMeasured(_) | Self::NotApplicable => None,
        }
    }

    /// None unless it is a failure.
    pub(super) fn status(&self) -> Option<Status> {
        match self {
            Self::Fail(status, _) | Self::Withholds(status, ..) => Some(*status),
            Self::Pass(_) | Self::Unclear(..) | Self::NotMeasured(_) | Self::NotApplicable => None,
        }
    }

    pub(super) fn into_check(self, id: CheckId) -> Option<Check> {
        match self {
            Self::Pass(detail) => Some(Check::new(id, Outcome::Pass, detail)),
            Self::Fail(_, detail) | Self::Withholds(_, _, detail) => {
                Some(Check::new(id, Outcome::Fail, detail))
            }
            Self::NotMeasured(detail) => Some(Check::new(id, Outcome::NotMeasured, detail)),
            Self::Unclear(_, detail) => Some(Check::new(
                id,
                Outcome::NotMeasured,
                detail.trim_end_matches('.').into(),
            )),
            Self::NotApplicable => None,
        }
    }
}
