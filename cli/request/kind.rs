//! Which kind of run the flags ask for.

use tokenswarm_common::api::Task;
use tokenswarm_coordinator::Axis;

use crate::args::Run;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Matrix,
    /// Closed loops of anything but the matrix's prompts.
    Streams,
    Rates,
    Stages,
    Replay,
    Search(Axis),
    Profile,
}

impl Kind {
    /// The parser has already refused flags that rule each other out.
    pub(super) fn of(run: &Run) -> Self {
        let traffic = &run.traffic;
        if traffic.profile {
            Self::Profile
        } else if traffic.trace.is_some() {
            Self::Replay
        } else if traffic.search && run.cells.concurrency.is_empty() && !traffic.has_sessions() {
            Self::Search(Axis::Rate)
        } else if traffic.search {
            Self::Search(Axis::Streams)
        } else if traffic.stages.is_some() {
            Self::Stages
        } else if !traffic.rate.is_empty()
            || traffic
                .workload
                .as_ref()
                .is_some_and(|mix| mix.fixed_rate() > 0.0)
        {
            Self::Rates
        } else if traffic.workload.is_some()
            || traffic.dataset.is_some()
            || traffic.sessions.is_some()
            || run.inputs.adds_images()
            || run.server.endpoint.task() != Task::Generate
        {
            Self::Streams
        } else {
            Self::Matrix
        }
    }

    /// Its requests arrive at rates, with the gaps of `--arrival`.
    pub(super) fn has_rates(self) -> bool {
        match self {
            Self::Rates | Self::Stages | Self::Search(Axis::Rate) => true,
            Self::Matrix
            | Self::Streams
            | Self::Replay
            | Self::Profile
            | Self::Search(Axis::Streams) => false,
        }
    }
}
