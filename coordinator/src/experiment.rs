//! The kind of run, which decides what cells it has.

use std::sync::Arc;
use std::time::Duration;
use tokenswarm_common::bounds::RATES;

use tokenswarm_common::images::Images;
use tokenswarm_common::mix::{Mix, models_of};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::units::tidy;
use tokenswarm_files::{Recording, Spool, Summary};

use crate::settings::{CellSettings, Context};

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
    /// A few cells, from one stream to saturation, that pin a model of the server.
    Profile(Profile),
}

/// Its limits, where the user gave any.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub longest_prompt: Option<u32>,
    pub most_streams: Option<u32>,
}

impl Experiment {
    /// The data set or trace, if the requests come from one.
    pub fn file(&self) -> Option<&File> {
        let source = match self {
            Self::Matrix(_) | Self::Profile(_) => return None,
            Self::Replay { file, .. } => return Some(file),
            Self::Cells { source, .. } | Self::Search(Search { source, .. }) => source,
        };
        match source {
            Source::File(file) => Some(file),
            Source::Mix(_) | Source::Sessions(_) => None,
        }
    }

    pub fn sessions(&self) -> Option<&Sessions> {
        match self {
            Self::Cells {
                source: Source::Sessions(sessions),
                ..
            }
            | Self::Search(Search {
                source: Source::Sessions(sessions),
                ..
            }) => Some(sessions),
            _ => None,
        }
    }

    pub(crate) fn mix(&self) -> Option<&Mix> {
        match self {
            Self::Cells {
                source: Source::Mix(mix),
                ..
            }
            | Self::Search(Search {
                source: Source::Mix(mix),
                ..
            }) => Some(mix),
            _ => None,
        }
    }

    /// A cell's whole rate, given that of the classes without one of their own.
    pub(crate) fn with_fixed_rate(&self, rate: f64) -> f64 {
        tidy(rate + self.mix().map_or(0.0, Mix::fixed_rate))
    }

    pub(crate) fn models(&self) -> NamedModels {
        if let Some(mix) = self.mix() {
            return NamedModels {
                names: models_of(&mix.classes)
                    .into_iter()
                    .map(Into::into)
                    .collect(),
                are_all: mix.classes.iter().all(|class| !class.models.is_empty()),
            };
        }
        self.file()
            .map_or_else(NamedModels::default, |file| NamedModels {
                names: file.summary.models.keys().cloned().collect(),
                are_all: file.summary.models.values().sum::<u64>() == file.summary.requests,
            })
    }

    /// Of each class of its mix that has any.
    pub fn images(&self, settings: &CellSettings) -> Vec<Images> {
        let classes = self.mix().into_iter().flat_map(|mix| &mix.classes);
        classes
            .map(|class| class.images.with(settings.images))
            .filter(|images| images.count > 0)
            .collect()
    }
}

/// The models that classes or rows ask for, in place of the run's.
#[derive(Default)]
pub(crate) struct NamedModels {
    pub(crate) names: Vec<String>,
    /// No request is for any other.
    pub(crate) are_all: bool,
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
    Sessions(Sessions),
}

/// Agents' sessions.
#[derive(Clone, Debug)]
pub struct Sessions {
    pub name: String,
    /// Without one, they are drawn.
    pub recording: Option<Arc<Recording>>,
    /// Longer pauses are cut to this.
    pub longest_pause: Duration,
}

#[derive(Clone, Debug)]
pub enum Loads {
    /// Empty for the usual levels.
    Streams(Vec<u32>),
    /// Requests a second.
    Rates(Vec<f64>),
    /// One cell, whose rate moves.
    Stages(Stages),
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
    /// With tenants, every class's clauses.
    pub slo: Slo,
    /// Only its rate varies. It has none of its own in the mix, and every other class has.
    pub class: Option<String>,
}

impl Search {
    /// Of the classes that have a rate of their own.
    pub(crate) fn fixed_rate(&self) -> f64 {
        match &self.source {
            Source::Mix(mix) => mix.fixed_rate(),
            Source::File(_) | Source::Sessions(_) => 0.0,
        }
    }

    /// The part of a cell's load that the search varies.
    pub(crate) fn varied(&self, load: f64) -> f64 {
        tidy(load - self.fixed_rate())
    }

    /// A search for one class begins with the others alone.
    pub(crate) fn is_baseline(&self, load: f64) -> bool {
        self.class.is_some() && self.varied(load) == 0.0
    }
}

/// The loads that a search may try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SearchRange {
    pub axis: Axis,
    pub first: f64,
    pub least: f64,
    pub most: f64,
}

impl SearchRange {
    /// The user named no load.
    pub(crate) fn is_open(self) -> bool {
        self.first == 1.0 && self.most >= *RATES.end()
    }
}

/// What a search varies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Rate,
    Streams,
}
