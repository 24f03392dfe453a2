//! Why a run could not start or go on.

use tokenswarm_proto::v1::{Problem, ProblemKind};

/// Each message names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A setting or a file is wrong.
    #[error("{0}")]
    Input(String),
    /// The server is down or still loading.
    #[error("{0}")]
    Unreachable(String),
    /// The named agent is gone.
    #[error("agent {0} was lost")]
    AgentLost(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn of_problem(problem: &Problem, agent: Option<&str>) -> Self {
        let said = tokenswarm_common::text::one_line(&problem.message, 1000);
        let message = agent.map_or_else(|| said.clone(), |name| format!("agent {name}: {said}"));
        match problem.kind() {
            ProblemKind::Input => Self::Input(message),
            ProblemKind::Unreachable => Self::Unreachable(message),
            ProblemKind::Agent | ProblemKind::Unspecified => Self::Failed(message),
        }
    }
}
