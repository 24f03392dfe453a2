//! What tells a cell from a run's others.
//!
//! The result lists every cell from the start, by its key, and is the run's only queue. A cell's
//! plan is made from its key when its turn comes, so a resumed run goes on exactly as a fresh one
//! would.

use tokenswarm_common::result::{Cell, Phase, Status, Topic};

/// When requests are sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Load {
    /// One at a time, each with a new prompt and one token of output.
    Prefill,
    /// A closed loop: each stream sends its next request when the last has ended.
    Streams(u32),
    /// An open loop, of this many requests a second.
    Rate(f64),
    /// An open loop on a trace's own clock. A trace that spans no time has no mean rate.
    Replay { mean_rate: Option<f64> },
    /// An open loop whose rate follows the plan's stages.
    Stages { mean_rate: f64 },
}

impl Load {
    /// Requests go out on a schedule, whatever the server does.
    pub(crate) fn is_open(self) -> bool {
        match self {
            Self::Prefill | Self::Streams(_) => false,
            Self::Rate(_) | Self::Replay { .. } | Self::Stages { .. } => true,
        }
    }

    /// An open loop has no fixed number, and counts as one.
    pub(crate) fn streams(self) -> u32 {
        match self {
            Self::Streams(streams) => streams,
            Self::Prefill | Self::Rate(_) | Self::Replay { .. } | Self::Stages { .. } => 1,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CellKey {
    pub(crate) load: Load,
    /// With a mix or a file, these two are the means of the first turns.
    pub(crate) context_tokens: u32,
    pub(crate) max_tokens: u32,
    pub(crate) batch_size: Option<u32>,
    /// None in the speed matrix.
    pub(crate) workload_name: Option<String>,
    /// Counts from 0 under `--repeat`.
    pub(crate) repeat: u32,
    /// A search's probe that is long enough to confirm the answer.
    pub(crate) confirms: bool,
}

/// Whether the server can hold a cell. Each note gives the arithmetic.
#[derive(Clone, Debug)]
pub(super) enum Fit {
    Whole,
    Shortened(String),
    OverContext(String),
    OverCapacity(String),
}

impl CellKey {
    pub(super) fn new(load: Load, context_tokens: u32, max_tokens: u32) -> Self {
        Self {
            load,
            context_tokens,
            max_tokens,
            batch_size: None,
            workload_name: None,
            repeat: 0,
            confirms: false,
        }
    }

    pub(super) fn of(cell: &Cell) -> Self {
        let load = match cell.phase {
            Phase::Prefill => Load::Prefill,
            Phase::Decode => Load::Streams(cell.streams()),
            Phase::Rate => Load::Rate(cell.load()),
            Phase::Replay if cell.staged => Load::Stages {
                mean_rate: cell.load(),
            },
            Phase::Replay => Load::Replay {
                mean_rate: cell.rate_per_s,
            },
        };
        Self {
            load,
            context_tokens: cell.context_tokens,
            max_tokens: cell.max_tokens,
            batch_size: cell.batch_size,
            workload_name: cell.workload.clone(),
            repeat: cell.repeat,
            confirms: cell.confirms,
        }
    }

    /// A cell that is yet to run.
    pub(super) fn to_cell(&self) -> Cell {
        let (phase, concurrency, rate_per_s) = match self.load {
            Load::Prefill => (Phase::Prefill, Some(1), None),
            Load::Streams(streams) => (Phase::Decode, Some(streams), None),
            Load::Rate(rate) => (Phase::Rate, None, Some(rate)),
            Load::Replay { mean_rate } => (Phase::Replay, None, mean_rate),
            Load::Stages { mean_rate } => (Phase::Replay, None, Some(mean_rate)),
        };
        Cell {
            phase,
            concurrency,
            rate_per_s,
            context_tokens: self.context_tokens,
            max_tokens: self.max_tokens,
            batch_size: self.batch_size,
            workload: self.workload_name.clone(),
            repeat: self.repeat,
            confirms: self.confirms,
            staged: matches!(self.load, Load::Stages { .. }),
            ..Cell::default()
        }
    }

    /// Its entry in a new result.
    pub(super) fn listed(&self, fit: Fit) -> Cell {
        let (status, note) = match fit {
            Fit::Whole => (Status::NotRun, None),
            Fit::Shortened(note) => (Status::NotRun, Some((Topic::Shortened, note))),
            Fit::OverContext(note) => (Status::OverContext, Some((Topic::OverContext, note))),
            Fit::OverCapacity(note) => (Status::OverCapacity, Some((Topic::OverCapacity, note))),
        };
        Cell {
            status,
            notes: note.into_iter().collect(),
            ..self.to_cell()
        }
    }
}
