//! What an attempt leaves for the analysis.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_common::protocol::{Slot, Window};
use tokenswarm_common::result::EarlyEnd;
use tokenswarm_common::tally::{Gpu, Health, Merge, Reading, Series};

use super::forecast::Forecast;
use super::slices::Slices;
use super::timeline::Timeline;
use super::worker_log::{Replies, Sightings};
use crate::target::follows;

#[derive(Clone, Debug, Default)]
pub(crate) struct Observed {
    pub(crate) measured: Measured,
    /// From the last of the loads that went before it.
    pub(crate) primed: Series,
    /// With `--verify`, of such prompts one at a time.
    pub(crate) idle: Option<tokenswarm_common::tally::Counts>,
    pub(crate) readings: Readings,
}

/// What the agents measured.
#[derive(Clone, Debug, Default)]
pub(crate) struct Measured {
    pub(crate) parts: Vec<Part>,
    /// By class, if a mix has several.
    pub(crate) classes: BTreeMap<u32, Series>,
    pub(crate) slices: Slices,
    /// By the classes of a mix.
    pub(crate) class_slices: BTreeMap<u32, Slices>,
    pub(crate) timeline: Timeline,
    pub(crate) replies: Replies,
    pub(crate) sightings: Sightings,
    /// None unless these are the figures of a checkpoint.
    pub(crate) partial: Option<Partial>,
    /// The second in which the last of the streams had its first token.
    pub(crate) ramp_s: u32,
    /// None if it never opened.
    pub(crate) window: Option<Window>,
    /// It was cancelled because only failures came.
    pub(crate) gave_up: bool,
    /// A probe ended early, because it was decided.
    pub(crate) ended_early: Option<EarlyEnd>,
    /// The window ended early, by `--precision`.
    pub(crate) was_precise_early: bool,
    /// What the whole window of such a warm cell would have given.
    pub(crate) forecast: Option<Forecast>,
    /// No agent's start was further than this from the common instant.
    pub(crate) alignment: Duration,
    pub(crate) gpus: Vec<Sampled<Vec<Gpu>>>,
}

impl Measured {
    /// Over all agents and replicas.
    pub(crate) fn total(&self) -> Series {
        Series::total(self.parts.iter().flat_map(|part| part.series.values()))
    }

    /// As if one class had been the whole load.
    pub(crate) fn of_class(&self, class: u32) -> Self {
        let series = self.classes.get(&class).cloned().unwrap_or_default();
        let unanswered = series.counts.map_or(0, |counts| counts.unanswered);
        Self {
            parts: vec![Part {
                series: [(0, series)].into(),
                ..Part::default()
            }],
            slices: self.class_slices.get(&class).cloned().unwrap_or_default(),
            partial: self.partial.map(|partial| Partial {
                waiting: partial.waiting.min(unanswered),
            }),
            ramp_s: self.ramp_s,
            window: self.window,
            gave_up: self.gave_up,
            ended_early: self.ended_early,
            alignment: self.alignment,
            ..Self::default()
        }
    }

    /// Over all agents.
    pub(crate) fn of_replica(&self, replica: u32) -> Series {
        Series::total(
            self.parts
                .iter()
                .filter_map(|part| part.series.get(&replica)),
        )
    }
}

/// How an attempt stood at a checkpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Partial {
    /// Requests that had no token yet. They count as unanswered, though nobody had given up on
    /// them.
    pub(crate) waiting: u64,
}

/// One agent's part.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) slots: Vec<Slot>,
    /// By replica.
    pub(crate) series: BTreeMap<u32, Series>,
    pub(crate) health: Health,
}

/// A reading, and when it was taken.
#[derive(Clone, Debug)]
pub(crate) struct Sampled<T> {
    pub(crate) at_s: f64,
    pub(crate) value: T,
}

/// The server's metrics around and during the attempt. All are missing where it has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Readings {
    pub(crate) before: Option<Reading>,
    /// Requests that were still there when the wait for an idle server ran out.
    pub(crate) busy_before: f64,
    /// Each second, timed from the start.
    pub(crate) during: Vec<Sampled<Reading>>,
    /// Just after the load ended, timed from that end.
    pub(crate) at_end: Option<Sampled<Reading>>,
    /// Once the server was idle. At a checkpoint, the latest.
    pub(crate) after: Option<Reading>,
}

impl Readings {
    /// For a checkpoint, given those from before the load.
    pub(super) fn so_far(&self, during: Vec<Sampled<Reading>>) -> Self {
        let after = during.last().map(|reading| reading.value.clone());
        Self {
            during,
            after,
            ..self.clone()
        }
    }

    /// They come from one process, so that differences between them mean something.
    pub(crate) fn are_consistent(&self) -> bool {
        let sampled = self
            .during
            .iter()
            .chain(&self.at_end)
            .map(|sample| &sample.value);
        let all: Vec<_> = self
            .before
            .iter()
            .chain(sampled)
            .chain(&self.after)
            .collect();
        all.windows(2).all(|pair| follows(pair[0], pair[1]))
    }

    /// How far a counter rose over the whole attempt.
    pub(crate) fn rise(&self, counter: fn(&Reading) -> Option<f64>) -> Option<f64> {
        Some(counter(self.after.as_ref()?)? - counter(self.before.as_ref()?)?)
    }
}
