//! Whether a cell can be trusted, and why.

use serde::{Deserialize, Serialize};

use crate::check::CheckId;

/// A cell's verdict. The first that fits holds, so the least is the worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Failed,
    ClientLimited,
    Suspect,
    Saturated,
    Valid,
    OverCapacity,
    OverContext,
    #[default]
    NotRun,
}

impl Status {
    /// The figures are the server's, for the workload that was asked.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Saturated | Self::Valid)
    }

    /// Load was sent, whatever came of it.
    pub fn has_run(self) -> bool {
        self <= Self::Valid
    }

    /// The cell ran, and its figures can't be relied on.
    pub fn is_untrusted(self) -> bool {
        self <= Self::Suspect
    }

    /// As in `result.json`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// For people.
    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::ClientLimited => "client-limited",
            Self::Suspect => "suspect",
            Self::Saturated => "saturated",
            Self::Valid => "valid",
            Self::OverCapacity => "over capacity",
            Self::OverContext => "over context",
            Self::NotRun => "not run",
        }
    }
}

/// One thing that was looked at before trusting a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    /// The figure, and after a failure the remedy.
    pub detail: String,
}

/// Failures that an SLO allows are no fault, so the verdict of a cell with failures depends on its SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct VerdictAt {
    /// It holds under an SLO that allows at least this share of the requests to fail.
    pub allowed_failures: f64,
    pub status: Status,
    pub checks: Vec<Check>,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Fail,
    NotMeasured,
}

impl Check {
    pub fn new(id: CheckId, outcome: Outcome, detail: String) -> Self {
        Self {
            name: id.name().into(),
            outcome,
            detail,
        }
    }

    /// A result keeps the name, since it may come from a version that knows more checks.
    pub fn is(&self, id: CheckId) -> bool {
        self.name == id.name()
    }
}
