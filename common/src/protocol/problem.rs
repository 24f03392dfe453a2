//! Why an agent could not do as asked.

use tokenswarm_proto::v1;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    /// For the user, with the remedy. It holds no secret.
    pub message: String,
}

/// Whose move it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProblemKind {
    /// The server is down or still loading, so waiting may help.
    Unreachable,
    /// A URL, key, model or other setting is wrong.
    Input,
    /// The agent's own limits forbid it.
    Agent,
}

impl Problem {
    pub fn new(kind: ProblemKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(ProblemKind::Unreachable, message)
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ProblemKind::Input, message)
    }

    pub fn agent(message: impl Into<String>) -> Self {
        Self::new(ProblemKind::Agent, message)
    }

    /// A message from the coordinator makes no sense.
    pub fn unreadable(what: &str) -> Self {
        Self::agent(format!(
            "it can't read {what}. Run one build of tokenswarm on both sides."
        ))
    }
}

impl From<Problem> for v1::Problem {
    fn from(problem: Problem) -> Self {
        let kind = match problem.kind {
            ProblemKind::Unreachable => v1::ProblemKind::Unreachable,
            ProblemKind::Input => v1::ProblemKind::Input,
            ProblemKind::Agent => v1::ProblemKind::Agent,
        };
        Self {
            kind: kind.into(),
            message: problem.message,
        }
    }
}

impl From<v1::Problem> for Problem {
    fn from(problem: v1::Problem) -> Self {
        let kind = match problem.kind() {
            v1::ProblemKind::Unreachable => ProblemKind::Unreachable,
            v1::ProblemKind::Input => ProblemKind::Input,
            v1::ProblemKind::Agent | v1::ProblemKind::Unspecified => ProblemKind::Agent,
        };
        Self::new(kind, problem.message)
    }
}
