//! Three results or more, each against the first.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenswarm_common::result::Run;
use tokenswarm_common::units::figure;

use super::change::signed;
use super::comparison::Comparison;
use super::{curves, render};
use crate::document::{Answer, Block, MISSING, charts, paragraph, section, table};
use crate::header::SIMULATED;
use crate::style::Style;

/// The output of `tokenswarm compare A B C --format json`.
#[derive(Serialize)]
pub struct Lineup<'a> {
    format_version: u32,
    base: &'a str,
    /// Each as `compare` gives it of two results.
    comparisons: &'a [Comparison],
    #[serde(skip)]
    results: &'a [(String, Run)],
}

impl<'a> Lineup<'a> {
    /// There is a comparison for each result but the first.
    pub fn new(results: &'a [(String, Run)], comparisons: &'a [Comparison]) -> Self {
        Self {
            format_version: 1,
            base: &results[0].0,
            comparisons,
            results,
        }
    }

    pub fn render(&self, style: Style) -> String {
        let mut blocks = vec![
            Block::Title("Comparison".into()),
            paragraph(format!("Each result against {}.", self.base)),
        ];
        if self
            .comparisons
            .iter()
            .any(|comparison| comparison.simulated)
        {
            blocks.push(paragraph(SIMULATED));
        }
        let mut notes: Vec<_> = self
            .comparisons
            .iter()
            .flat_map(|comparison| &comparison.notes)
            .collect();
        notes.sort();
        notes.dedup();
        blocks.extend(notes.into_iter().map(paragraph));
        blocks.push(self.answer(style).into());
        blocks.extend(section("What differs in the set-up", [self.setup_table()]));
        let named: Vec<_> = self
            .results
            .iter()
            .map(|(name, run)| (name.as_str(), run))
            .collect();
        blocks.push(charts(curves::charts(&named)));
        blocks.extend(section(
            "Changes",
            [
                paragraph(format!(
                    "{} A change without a word beside it is within the noise.",
                    render::UNITS
                )),
                self.changes_table(style),
            ],
        ));
        blocks.extend(section("Not compared", [Block::List(self.left_out())]));
        style.render(&blocks)
    }

    fn answer(&self, style: Style) -> Answer {
        let mut sentences = Vec::new();
        for comparison in self.comparisons {
            let name = &comparison.new;
            sentences.push(format!("{name}: {}.", comparison.counts_in_words()));
            if let Some(gate) = &comparison.gate {
                sentences.extend(
                    render::reasons(gate, style)
                        .iter()
                        .map(|reason| format!("{name}: {reason}")),
                );
            }
        }
        if style.is_brief() {
            sentences.push("Add --details for the figures that didn't change.".into());
        }
        let gates: Vec<_> = self
            .comparisons
            .iter()
            .filter_map(|comparison| comparison.gate.as_ref())
            .collect();
        let answer = Answer::of(sentences);
        if gates.is_empty() {
            answer
        } else {
            render::judged(answer, gates.iter().all(|gate| gate.passed))
        }
    }

    fn has_changed(&self, cell: &str, metric: &str) -> bool {
        let pairs = self
            .comparisons
            .iter()
            .flat_map(|comparison| &comparison.cells);
        pairs
            .filter(|pair| pair.cell == cell)
            .flat_map(|pair| &pair.changes)
            .any(|change| change.metric == metric && change.verdict.is_a_change())
    }

    fn head(&self, first: &[&'a str]) -> Vec<&'a str> {
        first
            .iter()
            .copied()
            .chain(self.results.iter().map(|(name, _)| name.as_str()))
            .collect()
    }

    fn setup_table(&self) -> Block {
        let shown = |value: &Option<String>| value.clone().unwrap_or(MISSING.into());
        let mut rows = BTreeMap::<_, Vec<String>>::new();
        for (place, comparison) in (1..).zip(self.comparisons) {
            for difference in &comparison.differences {
                let row = rows
                    .entry(&difference.what)
                    .or_insert_with(|| vec![shown(&difference.base); self.results.len()]);
                row[place] = shown(&difference.new);
            }
        }
        table(
            &self.head(&["What"]),
            1,
            rows.into_iter()
                .map(|(what, values)| [vec![what.clone()], values].concat()),
        )
    }

    fn changes_table(&self, style: Style) -> Block {
        const LABELS: usize = 2;
        let mut rows: Vec<Vec<String>> = Vec::new();
        for (place, comparison) in (1..).zip(self.comparisons) {
            for pair in &comparison.cells {
                for change in &pair.changes {
                    let known = rows
                        .iter()
                        .position(|row| row[0] == pair.cell && row[1] == change.metric);
                    let row = known.unwrap_or_else(|| {
                        let mut row = vec![
                            pair.cell.clone(),
                            change.metric.clone(),
                            figure(change.base),
                        ];
                        row.resize(LABELS + self.results.len(), MISSING.into());
                        rows.push(row);
                        rows.len() - 1
                    });
                    let word = if change.verdict.is_a_change() {
                        format!(" {}", change.verdict.word())
                    } else {
                        String::new()
                    };
                    rows[row][LABELS + place] =
                        format!("{} ({}{word})", figure(change.new), signed(change.change));
                }
            }
        }
        if style.is_brief() {
            rows.retain(|row| self.has_changed(&row[0], &row[1]));
        }
        table(&self.head(&["Cell", "Figure"]), LABELS, rows)
    }

    fn left_out(&self) -> Vec<String> {
        let of = |comparison: &Comparison| {
            Vec::from_iter(comparison.cells.iter().filter_map(|pair| {
                Some(format!(
                    "{}, {}: {}.",
                    comparison.new,
                    pair.cell,
                    pair.reason.as_ref()?
                ))
            }))
        };
        self.comparisons.iter().flat_map(of).collect()
    }
}
