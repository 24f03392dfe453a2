//! One row of the table of checks.

use tokenswarm_common::api::Task;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::Status;

use super::case::{Case, Finding};
use crate::plan::{CellPlan, Regime};

pub(super) struct Row {
    pub(super) id: CheckId,
    applies: Applies,
    check: fn(&Case) -> Finding,
    /// While it holds, the check isn't made at all.
    skipped_on: Option<Excuse>,
    /// While one holds, a `suspect` finding becomes "not measured". The first that holds is named.
    excuses: &'static [Excuse],
}

/// The cells that get a check.
#[derive(Clone, Copy)]
pub(super) enum Applies {
    Always,
    AllButPrefill,
    OpenLoops,
    /// But for prefill rows.
    ClosedLoops,
    /// Where the user has turned thinking off, but for prefill rows.
    ThinkingOff,
    /// Where replies are streamed, but for prefill rows.
    Streams,
    /// Where the API generates text from a prompt.
    Text,
    /// Where the API generates text, except in prefill rows.
    TextReplies,
}

/// Something else that would explain what a check sees.
#[derive(Clone, Copy)]
pub(super) struct Excuse {
    pub(super) holds: fn(&Case) -> bool,
    pub(super) reason: &'static str,
}

pub(super) const fn row(id: CheckId, applies: Applies, check: fn(&Case) -> Finding) -> Row {
    Row {
        id,
        applies,
        check,
        skipped_on: None,
        excuses: &[],
    }
}

impl Row {
    pub(super) const fn skipped_on(mut self, excuse: Excuse) -> Self {
        self.skipped_on = Some(excuse);
        self
    }

    pub(super) const fn excused_by(mut self, excuses: &'static [Excuse]) -> Self {
        self.excuses = excuses;
        self
    }

    pub(super) fn make(&self, case: &Case) -> Finding {
        if !self.applies.to(&case.evidence.plan) {
            return Finding::NotApplicable;
        }
        let holds = |excuse: &Excuse| (excuse.holds)(case);
        if let Some(excuse) = self.skipped_on.filter(holds) {
            return Finding::NotMeasured(excuse.reason.into());
        }
        let finding = (self.check)(case);
        if finding.status() == Some(Status::Suspect)
            && let Some(excuse) = self.excuses.iter().copied().find(holds)
        {
            return Finding::NotMeasured(excuse.reason.into());
        }
        finding
    }
}

impl Applies {
    fn to(self, plan: &CellPlan) -> bool {
        match self {
            Self::Always => true,
            Self::AllButPrefill => plan.regime() != Regime::Prefill,
            Self::Streams => !plan.rules.has_whole_replies && plan.regime() != Regime::Prefill,
            Self::Text => plan.rules.task == Task::Generate,
            Self::TextReplies => {
                plan.rules.task == Task::Generate && plan.regime() != Regime::Prefill
            }
            Self::OpenLoops => plan.load.is_open(),
            Self::ClosedLoops => !plan.load.is_open() && plan.regime() != Regime::Prefill,
            Self::ThinkingOff => plan.rules.is_thinking_off && plan.regime() != Regime::Prefill,
        }
    }
}
