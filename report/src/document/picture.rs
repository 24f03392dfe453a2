//! What a chart or a heat map shows, apart from how it is drawn.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Cell, Range, Statistic, Status};

use super::entry::Tone;

/// No measurement is this large, and an axis that held it could not be drawn.
const ABSURD: f64 = 1e15;

pub(crate) struct Chart {
    pub(crate) title: String,
    pub(crate) x: Axis,
    pub(crate) y: Axis,
    pub(crate) lines: Vec<Line>,
    pub(crate) limits: Vec<Limit>,
}

/// A level line, at what a clause of the SLO allows.
pub(crate) struct Limit {
    pub(crate) name: String,
    pub(crate) y: f64,
}

impl Chart {
    /// Without its empty lines; none unless two points are left.
    pub(crate) fn of(
        title: impl Into<String>,
        x: Axis,
        y: Axis,
        lines: impl IntoIterator<Item = Line>,
    ) -> Option<Self> {
        let mut lines: Vec<_> = lines.into_iter().collect();
        for line in &mut lines {
            line.points
                .retain(|point| point.x.abs() < ABSURD && point.y.abs() < ABSURD);
        }
        lines.retain(|line| !line.points.is_empty());
        let points: usize = lines.iter().map(|line| line.points.len()).sum();
        (points >= 2).then(|| Self {
            title: title.into(),
            x,
            y,
            lines,
            limits: Vec::new(),
        })
    }

    /// With a line for each limit that the cell's SLO sets on this time.
    pub(crate) fn limited(mut self, cell: &Cell, time: LimitedTime) -> Self {
        for clause in cell.clauses() {
            if let Some(limit) = clause.limit.filter(|limit| limit.time == time) {
                self.limits.push(Limit {
                    name: clause.text,
                    y: limit.millis(),
                });
            }
        }
        self
    }
}

pub(crate) struct Line {
    pub(crate) name: String,
    pub(crate) points: Vec<Point>,
}

impl Line {
    pub(crate) fn new(name: impl Into<String>, points: impl IntoIterator<Item = Point>) -> Self {
        Self {
            name: name.into(),
            points: points.into_iter().collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub(crate) x: f64,
    pub(crate) y: f64,
    /// It is drawn as a ring: its figure is in doubt, or missed its mark.
    pub(crate) is_hollow: bool,
    /// Holds the true `y` 95 times in 100.
    pub(crate) interval: Option<Range>,
    /// Its cell's streams or rate, where no axis shows that.
    pub(crate) load: Option<f64>,
}

impl Point {
    pub(crate) fn solid(x: f64, y: f64) -> Self {
        Self {
            x,
            y,
            is_hollow: false,
            interval: None,
            load: None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) scale: Scale,
    pub(crate) name: &'static str,
}

impl Axis {
    pub(crate) const MILLISECONDS: Self = Self {
        scale: Scale::Decades,
        name: "ms",
    };

    pub(crate) fn linear(name: &'static str) -> Self {
        Self {
            scale: Scale::Linear,
            name,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// From 0.
    Linear,
    Decades,
    /// Doubling, and written like 8K.
    Tokens,
    /// Values 0, 1, 2 and so on stand for these.
    Statistics(&'static [Statistic]),
}

/// A grid whose colours show a figure.
pub(crate) struct Heat {
    pub(crate) head: Vec<String>,
    pub(crate) rows: Vec<HeatRow>,
}

pub(crate) struct HeatRow {
    pub(crate) name: String,
    pub(crate) patches: Vec<Option<Patch>>,
}

pub(crate) struct Patch {
    pub(crate) status: Status,
    pub(crate) figure: Option<PatchFigure>,
}

pub(crate) struct PatchFigure {
    /// Its place among the others, from 0 to 1.
    pub(crate) heat: f64,
    pub(crate) text: String,
    pub(crate) lines_below: Vec<String>,
}

/// A figure's change, as a share of its base.
pub(crate) struct Shift {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) tone: Option<Tone>,
    pub(crate) change: f64,
    pub(crate) interval: Range,
    /// The change that a gate's rule allows.
    pub(crate) limit: Option<f64>,
}
