//! What a chart or a heat map shows, apart from how it is drawn.

use tokenswarm_common::result::Status;

pub(crate) struct Chart {
    pub(crate) title: String,
    pub(crate) x: (Axis, &'static str),
    pub(crate) y: (Axis, &'static str),
    pub(crate) lines: Vec<Line>,
}

pub(crate) struct Line {
    pub(crate) name: String,
    pub(crate) points: Vec<Point>,
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub(crate) x: f64,
    pub(crate) y: f64,
    /// It is drawn as a ring: its figure is in doubt, or missed its mark.
    pub(crate) is_hollow: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Axis {
    /// From 0.
    Linear,
    Decades,
    /// Doubling, and written like 8K.
    Tokens,
    /// Values 0, 1, 2 and so on stand for these.
    Named(&'static [&'static str]),
}

impl Chart {
    /// Without its empty lines; none unless two points are left.
    pub(crate) fn of(
        title: impl Into<String>,
        x: (Axis, &'static str),
        y: (Axis, &'static str),
        lines: impl IntoIterator<Item = Line>,
    ) -> Option<Self> {
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.iter_mut().for_each(|line| {
            line.points
                .retain(|point| point.x.abs() < 1e15 && point.y.abs() < 1e15)
        });
        lines.retain(|line| !line.points.is_empty());
        (lines.iter().map(|line| line.points.len()).sum::<usize>() >= 2).then(|| Self {
            title: title.into(),
            x,
            y,
            lines,
        })
    }
}

/// A grid whose colours show a figure.
pub(crate) struct Heat {
    pub(crate) head: Vec<String>,
    pub(crate) rows: Vec<(String, Vec<Option<Patch>>)>,
}

pub(crate) struct Patch {
    pub(crate) status: Status,
    /// The figure's place among the others, from 0 to 1, its text, and a line below it.
    pub(crate) figure: Option<(f64, String, String)>,
}
