//! Why a run could not start or go on.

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
