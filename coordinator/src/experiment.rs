//! The kind of run, which decides what cells it has.

use std::time::Duration;

use tokenswarm_common::mix::Mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_files::{Spool, Summary};

use crate::settings::Context;

#[derive(Clone, Debug)]
pub enum Experiment {
    /// The speed matrix: prefill by context, then decode by context and concurrency.
    Matrix(Matrix),
    /// A cell for each of the given loads.
    Cells { source: Source, loads: Loads },
    /// A trace, on its own clock.
    Replay { file: File, replay: Replay },
    /// Each cell follows from those so far, until the highest load that meets the SLO is known.
    Search(Search),
}

impl Experiment {
    /// The data set or trace, if the requests come from one.
    pub fn file(&self) -> Option<&File> {
        let source = match self {
            Self::Matrix(_) => return None,
            Self::Replay { file, .. } => return Some(file),
            Self::Cells { source, .. } | Self::Search(Search { source, .. }) => source,
        };
        match source {
            Source::File(file) => Some(file),
            Source::Mix(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub prefill: PrefillRows,
    /// Empty for the usual levels.
    pub concurrency: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub enum PrefillRows {
    /// One for each context of the grid.
    #[default]
    Usual,
    At(Vec<Context>),
    None,
}

/// Where requests come from, outside the speed matrix.
#[derive(Clone, Debug)]
pub enum Source {
    Mix(Mix),
    File(File),
}

#[derive(Clone, Debug)]
pub enum Loads {
    /// Empty for the usual levels.
    Streams(Vec<u32>),
    /// Requests a second.
    Rates(Vec<f64>),
}

/// A data set or a trace, read whole.
#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub rows: Spool,
    pub summary: Box<Summary>,
}

/// Which part of a trace to send, and how fast.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    pub speed: f64,
    /// On the trace's clock, from its first row.
    pub from: Duration,
    pub to: Duration,
    /// Rows that share a time are spread evenly up to the next.
    pub spreads: bool,
}

#[derive(Clone, Debug)]
pub struct Search {
    pub source: Source,
    pub range: SearchRange,
    pub slo: Slo,
}

/// The loads that a search may try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SearchRange {
    pub axis: Axis,
    pub first: f64,
    pub least: f64,
    pub most: f64,
}

/// What a search varies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Rate,
    Streams,
}
