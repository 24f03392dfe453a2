//! Many runs over time: each figure's course, its changes, and the gate on the newest.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Phase, Run};
use tokenswarm_common::units::{counted, figure};
use tokenswarm_decide::compare::{Comparison, Difference};
use tokenswarm_decide::history::{LEAST_EARLIER_RUNS, Series, Step};

use super::comparison::{self, Gate, signed};
use super::{page, setup};
use crate::document::picture::{Axis, Chart, Line, Point};
use crate::document::sparkline::Sparkline;
use crate::document::{Answer, Block, Entry, Tone, charts, paragraph, row, section, shown, table};
use crate::pages::run::header::SIMULATED;
use crate::render::Style;

const MOST_BARS: usize = 24;
/// An answer names this many of the runs at which something changed.
const MOST_NAMED: usize = 3;
/// A sparkline's lowest bar stands this share below the highest value, or at the lowest value if that is less.
const LEAST_DEPTH: f64 = 0.1;

/// The output of `tokenswarm history --json`.
#[derive(Serialize)]
pub struct History<'a> {
    format_version: u32,
    runs: Vec<Listed<'a>>,
    left_out: &'a [LeftOut],
    changes: Vec<Change<'a>>,
    /// Null without rules.
    gate: Option<Gate>,
    #[serde(skip)]
    results: &'a [(String, Run)],
    #[serde(skip)]
    series: &'a [Series<'a>],
}

#[derive(Serialize)]
struct Listed<'a> {
    path: &'a str,
    started_at: Option<&'a str>,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub path: String,
    pub reason: String,
}

#[derive(Serialize)]
struct Change<'a> {
    cell: String,
    metric: Measure,
    first_run: &'a str,
    /// As a share of the level before.
    change: f64,
    gradual: bool,
    /// Between the set-ups of that run and the one before.
    differences: Vec<Difference>,
    #[serde(skip)]
    place: usize,
}

fn label(series: &Series) -> String {
    match series.load {
        Some(_) => series.cell.load_label(),
        None => "the search's answer".into(),
    }
}

impl<'a> History<'a> {
    /// The results are in the order of time, each with its path.
    pub fn new(
        results: &'a [(String, Run)],
        left_out: &'a [LeftOut],
        series: &'a [Series<'a>],
        gated: Option<&Comparison>,
    ) -> Self {
        let mut changes = Vec::new();
        for series in series {
            changes.extend(series.steps.iter().map(
                |&Step {
                     last_before,
                     first_run,
                     change,
                     is_gradual,
                 }| Change {
                    gradual: is_gradual,
                    cell: label(series),
                    metric: series.measure,
                    first_run: &results[first_run].0,
                    change,
                    differences: setup::differences(&results[last_before].1, &results[first_run].1),
                    place: first_run,
                },
            ));
        }
        changes.sort_by_key(|change| change.place);
        let listed = |(path, run): &'a (String, Run)| Listed {
            path,
            started_at: run.started_at.as_deref(),
        };
        let gate = gated.and_then(|gated| {
            let pairs: Vec<_> = gated.pairs.iter().map(comparison::pair).collect();
            Some(comparison::gate(gated.gate.as_ref()?, &pairs))
        });
        Self {
            format_version: 1,
            runs: results.iter().map(listed).collect(),
            left_out,
            changes,
            gate,
            results,
            series,
        }
    }

    pub fn render(&self, style: Style) -> String {
        let time =
            |run: Option<&Listed<'a>>| run.and_then(|run| run.started_at).unwrap_or_default();
        let mut blocks = vec![
            Block::Title("History".into()),
            paragraph(format!(
                "{}, from {} to {}.",
                counted(self.runs.len() as u64, "run"),
                time(self.runs.first()),
                time(self.runs.last())
            )),
        ];
        if self.results.iter().any(|(_, run)| run.target.simulated) {
            blocks.push(paragraph(SIMULATED));
        }
        blocks.push(self.answer(style).into());
        blocks.extend(section("Changes", [self.changes_table()]));
        blocks.extend(section("What differed in the set-up", [self.setup_table()]));
        blocks.push(charts(self.charts()));
        blocks.extend(section(
            "Each figure over time",
            [paragraph(page::UNITS), self.course_table()],
        ));
        let left_out = self
            .left_out
            .iter()
            .map(|LeftOut { path, reason }| format!("{path}: {reason}."));
        blocks.extend(section("Left out", [Block::List(left_out.collect())]));
        style.render(&blocks)
    }

    /// By the run with which they began.
    fn changes_by_run(&self) -> impl DoubleEndedIterator<Item = &[Change<'a>]> {
        self.changes.chunk_by(|a, b| a.place == b.place)
    }

    fn answer(&self, style: Style) -> Answer {
        let sentence = |changes: &[Change]| {
            let largest = changes
                .iter()
                .max_by(|a, b| a.change.abs().total_cmp(&b.change.abs()))?;
            let only_one = if largest.gradual {
                " It moved a little with each run since, and by that much in all."
            } else if largest.place + 1 == self.runs.len() {
                " It is the newest run, so that may not last."
            } else {
                ""
            };
            Some(format!(
                "{} changed with {}, {} at {} by {}.{only_one}",
                counted(changes.len() as u64, "figure"),
                largest.first_run,
                largest.metric.name(),
                largest.cell,
                signed(largest.change)
            ))
        };
        let mut sentences: Vec<_> = self
            .changes_by_run()
            .rev()
            .take(MOST_NAMED)
            .filter_map(sentence)
            .collect();
        if sentences.is_empty() {
            sentences.push("No figure moved by more than the runs' own spread explains.".into());
        }
        if !self.left_out.is_empty() {
            sentences.push(format!(
                "Left out: {}.",
                counted(self.left_out.len() as u64, "path")
            ));
        }
        let Some(gate) = &self.gate else {
            return Answer::of(sentences);
        };
        sentences.extend(page::reasons(gate, style));
        if self.runs.len() <= LEAST_EARLIER_RUNS {
            sentences.push(format!(
                "It takes {} earlier runs to know the spread between starts. Until then the gate is that of two runs.",
                LEAST_EARLIER_RUNS
            ));
        }
        page::judged(Answer::of(sentences), gate.outcome)
    }

    fn changes_table(&self) -> Block {
        let row = |change: &Change| {
            let is_worse = (change.change > 0.0) == change.metric.is_better_lower();
            let verdict = if is_worse {
                Entry::verdict(Tone::Bad, "Worse")
            } else {
                Entry::verdict(Tone::Good, "Better")
            };
            row![
                change.first_run,
                change.cell.clone(),
                change.metric.name(),
                verdict,
                signed(change.change)
            ]
        };
        table(
            &["First run", "Cell", "Figure", "Verdict", "Change"],
            4,
            self.changes.iter().map(row),
        )
    }

    fn setup_table(&self) -> Block {
        let mut rows = Vec::new();
        for first in self.changes_by_run().map(|changes| &changes[0]) {
            for Difference { what, base, new } in &first.differences {
                let [base, new] = [base, new].map(|value| shown(value.clone(), |value| value));
                rows.push(row![first.first_run, what.clone(), base, new]);
            }
        }
        table(&["First run", "What", "Before", "After"], 4, rows)
    }

    fn course_table(&self) -> Block {
        let row = |series: &Series| {
            let values = || series.points.iter().map(|(_, value)| *value);
            let (lowest, highest) = (
                values().fold(f64::MAX, f64::min),
                values().fold(0.0, f64::max),
            );
            let floor = lowest.min(highest * (1.0 - LEAST_DEPTH));
            let mut heights = vec![None; self.runs.len()];
            for (place, value) in &series.points {
                heights[*place] = Some(value - floor);
            }
            row![
                label(series),
                series.measure.name(),
                shown(Sparkline::of(&heights, MOST_BARS), |line| line.bars),
                figure(lowest),
                figure(highest),
                shown(values().next_back(), figure)
            ]
        };
        table(
            &["Cell", "Figure", "Course", "Lowest", "Highest", "Latest"],
            3,
            self.series.iter().map(row),
        )
    }

    /// One for each figure and each row of cells, with a line for each cell.
    fn charts(&self) -> Vec<Chart> {
        let mut lines = BTreeMap::<_, Vec<Line>>::new();
        for series in self.series {
            let row = match series.cell.phase {
                Phase::Prefill => "prefill".into(),
                _ => series.cell.requests_label(),
            };
            let points = series
                .points
                .iter()
                .map(|(place, value)| Point::solid((place + 1) as f64, *value));
            let unit = if series.measure.is_better_lower() {
                "ms"
            } else {
                "a second"
            };
            lines
                .entry((
                    series.measure.is_better_lower(),
                    series.measure.name(),
                    row,
                    unit,
                ))
                .or_default()
                .push(Line::new(label(series), points));
        }
        let chart = |((_, name, row, unit), lines)| {
            Chart::of(
                format!("{name}, {row}"),
                Axis::linear("run"),
                Axis::linear(unit),
                lines,
            )
        };
        lines.into_iter().filter_map(chart).collect()
    }
}
