//! Three results or more, each against the first.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::Run;
use tokenswarm_common::units::figure;

use super::comparison::{Comparison, ONE_START, signed, word};
use super::{curves, page};
use crate::document::{Answer, Block, Entry, charts, paragraph, row, section, shown, table};
use crate::pages::run::header::SIMULATED;
use crate::render::Style;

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
                    page::UNITS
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
                    page::reasons(gate, style)
                        .iter()
                        .map(|reason| format!("{name}: {reason}")),
                );
            }
        }
        if style.is_brief() {
            sentences.push("Add --details for the figures that didn't change.".into());
        }
        sentences.push(ONE_START.into());
        let answer = Answer::of(sentences);
        let gates = self
            .comparisons
            .iter()
            .filter_map(|comparison| comparison.gate.as_ref());
        match gates.map(|gate| gate.outcome).max() {
            Some(outcome) => page::judged(answer, outcome),
            None => answer,
        }
    }

    fn head(&self, first: &[&'a str]) -> Vec<&'a str> {
        first
            .iter()
            .copied()
            .chain(self.results.iter().map(|(name, _)| name.as_str()))
            .collect()
    }

    fn setup_table(&self) -> Block {
        let shown = |value: &Option<String>| shown(value.clone(), |value| value);
        let mut rows = BTreeMap::<_, Vec<Entry>>::new();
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
                .map(|(what, values)| [row![what.clone()], values].concat()),
        )
    }

    fn changes_table(&self, style: Style) -> Block {
        struct Row<'a> {
            cell: &'a str,
            measure: Measure,
            has_changed: bool,
            /// One for each result.
            entries: Vec<Entry>,
        }
        let mut rows: Vec<Row> = Vec::new();
        for (place, comparison) in (1..).zip(self.comparisons) {
            for pair in &comparison.cells {
                for change in &pair.changes {
                    let known = rows
                        .iter()
                        .position(|row| row.cell == pair.cell && row.measure == change.metric);
                    let row = known.unwrap_or_else(|| {
                        let mut entries = row![figure(change.base)];
                        entries.resize(self.results.len(), Entry::Missing);
                        rows.push(Row {
                            cell: &pair.cell,
                            measure: change.metric,
                            has_changed: false,
                            entries,
                        });
                        rows.len() - 1
                    });
                    let mut said = signed(change.change);
                    if change.verdict.is_a_change() {
                        rows[row].has_changed = true;
                        said += &format!(" {}", word(change.verdict));
                    }
                    rows[row].entries[place] = format!("{} ({said})", figure(change.new)).into();
                }
            }
        }
        rows.retain(|row| row.has_changed || !style.is_brief());
        let rows = rows
            .into_iter()
            .map(|row| [row![row.cell, row.measure.name()], row.entries].concat());
        table(&self.head(&["Cell", "Figure"]), 2, rows)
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
