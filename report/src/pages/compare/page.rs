//! A comparison for people.

use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Range, Statistic, TokenTime};
use tokenswarm_common::units::{figure, percent};
use tokenswarm_decide::compare::{Change, Direction, Outcome};

use super::comparison::{Comparison, Gate, ONE_START, Standing, signed, word};
use crate::document::picture::Shift;
use crate::document::{
    Answer, Block, Entry, Tone, Visual, capital, folded, number, paragraph, row, section, shown,
    table,
};
use crate::pages::run::header::SIMULATED;
use crate::render::Style;

/// An interval whose ends are this many times apart says nothing.
const USELESS_INTERVAL: f64 = 100.0;

/// An answer names this many changes or reasons.
const MOST_NAMED: usize = 3;
/// The table has the rest.
const MOST_DRAWN: usize = 24;
pub(super) const UNITS: &str = "Speeds are per second, and times are in ms.";

impl Comparison {
    /// The verdict first, as suits a pull request.
    pub fn render(&self, style: Style) -> String {
        let mut blocks = vec![
            Block::Title("Comparison".into()),
            paragraph(format!("From {} (base) to {} (new)", self.base, self.new)),
        ];
        if self.simulated {
            blocks.push(paragraph(SIMULATED));
        }
        blocks.push(self.answer(style).into());
        blocks.extend(self.notes.iter().map(paragraph));
        let shifts = self.shifts();
        if style == Style::Html && !shifts.is_empty() {
            let legend = "Each change with its 95% interval. The grey line is no change, and a dashed one is the gate's rule.";
            blocks.extend(section(
                "What changed",
                [paragraph(legend), Block::Visual(Visual::Shifts(shifts))],
            ));
        }
        blocks.extend(section("What differs in the set-up", [self.setup_table()]));
        if let Some([base, new]) = &self.token_times
            && base.explains_its_cells()
            && new.explains_its_cells()
            && (!style.is_brief()
                || self.count(Direction::Better) + self.count(Direction::Worse) > 0)
        {
            blocks.extend(section(
                "The time for a token in ms, as fitted to each matrix",
                [token_times(base, new)],
            ));
        }

        let mut tables = section(
            "Changes",
            [
                paragraph(format!(
                    "{UNITS} The interval is 95%. A verdict allows for how many figures are compared."
                )),
                self.changes_table(style),
            ],
        );
        tables.extend(section("Routing", [self.routing_table()]));
        tables.extend(section("Not compared", [self.left_out_table(style)]));
        blocks.extend(if style == Style::Html {
            folded(tables)
        } else {
            tables
        });
        style.render(&blocks)
    }

    fn count(&self, verdict: Direction) -> usize {
        self.cells
            .iter()
            .flat_map(|pair| &pair.changes)
            .filter(|change| change.verdict == verdict)
            .count()
    }

    pub(super) fn counts_in_words(&self) -> String {
        Direction::ALL
            .map(|verdict| format!("{} {}", self.count(verdict), word(verdict)))
            .join(", ")
    }

    fn answer(&self, style: Style) -> Answer {
        let mut sentences = vec![format!("Figures: {}.", self.counts_in_words())];
        let mut answer = match &self.gate {
            Some(gate) => {
                sentences.extend(reasons(gate, style));
                judged(Answer::of(sentences), gate.outcome)
            }
            None => {
                sentences.extend(self.largest_changes());
                Answer::of(sentences)
            }
        };
        answer.sentences.extend_from_slice(&self.causes);
        answer.sentences.push(ONE_START.into());
        if style.is_brief() {
            answer = answer.then("To see every figure", self.details.clone());
        }
        answer
    }

    fn largest_changes(&self) -> Vec<String> {
        let all = self
            .cells
            .iter()
            .flat_map(|pair| pair.changes.iter().map(move |change| (&pair.cell, change)));
        let mut changes: Vec<_> = all
            .filter(|(_, change)| change.verdict.is_a_change())
            .collect();
        changes.sort_by(|(_, a), (_, b)| b.change.abs().total_cmp(&a.change.abs()));
        let named = changes.into_iter().take(MOST_NAMED);
        named
            .map(|(cell, change)| {
                format!(
                    "{} at {cell}: {} {}.",
                    capital(word(change.verdict)),
                    change.metric.name(),
                    signed(change.change)
                )
            })
            .collect()
    }

    fn routing_table(&self) -> Block {
        let head = [
            "Cell",
            "Cached,\nbase",
            "Cached,\nnew",
            "Effective workers,\nbase",
            "Effective workers,\nnew",
        ];
        let rows = self.cells.iter().filter_map(|pair| {
            let [base, new] = pair.routing?;
            Some(row![
                pair.cell.clone(),
                shown(base.cached_share, percent),
                shown(new.cached_share, percent),
                number(base.effective_workers),
                number(new.effective_workers)
            ])
        });
        table(&head, 1, rows).without_empty_columns()
    }

    fn setup_table(&self) -> Block {
        let shown = |value: &Option<String>| shown(value.clone(), |value| value);
        let rows = self.differences.iter().map(|difference| {
            row![
                difference.what.clone(),
                shown(&difference.base),
                shown(&difference.new),
            ]
        });
        table(&["What", "Base", "New"], 3, rows)
    }

    /// A brief one leaves out the tails that short cells withhold. A gate names those that it
    /// needs.
    fn left_out_table(&self, style: Style) -> Block {
        let mut rows = Vec::new();
        for pair in &self.cells {
            for undecided in pair.undecided.iter().filter(|undecided| {
                !style.is_brief() || undecided.metric.statistic != Some(Statistic::P99)
            }) {
                rows.push(row![
                    pair.cell.clone(),
                    Entry::verdict(Tone::Mind, "Undecided"),
                    format!("{}: {}", undecided.metric.name(), undecided.reason),
                ]);
            }
            let standing = match pair.standing {
                Standing::Compared => continue,
                Standing::Missing => Entry::verdict(Tone::Bad, "Missing"),
                Standing::Added => Entry::from("Added"),
                Standing::Untrusted => Entry::verdict(Tone::Bad, "Untrusted"),
            };
            rows.push(row![
                pair.cell.clone(),
                standing,
                pair.reason.clone().unwrap_or_default(),
            ]);
        }
        table(&["Cell", "Standing", "Why"], 3, rows)
    }

    /// A brief one has only the figures that changed.
    fn changes_table(&self, style: Style) -> Block {
        let mut rows = Vec::new();
        for pair in &self.cells {
            for change in pair
                .changes
                .iter()
                .filter(|change| !style.is_brief() || change.verdict.is_a_change())
            {
                rows.push(row![
                    pair.cell.clone(),
                    change.metric.name(),
                    verdict(change.verdict),
                    figure(change.base),
                    figure(change.new),
                    signed(change.change),
                    interval(change.change_ci95),
                    shown(self.limit(change.metric), signed),
                ]);
            }
        }
        table(
            &[
                "Cell", "Figure", "Verdict", "Base", "New", "Change", "Interval", "Rule",
            ],
            3,
            rows,
        )
        .without_empty_columns()
    }

    /// The change that a rule allows.
    fn limit(&self, measure: Measure) -> Option<f64> {
        let rule = self.rules.iter().find(|rule| rule.measure == measure)?;
        Some(if measure.is_better_lower() {
            rule.allowed
        } else {
            -rule.allowed
        })
    }

    /// Those that a rule is about or else each cell's throughput, and any other real change. The largest come first.
    fn shifts(&self) -> Vec<Shift> {
        let is_asked = |change: &Change| {
            if self.rules.is_empty() {
                change.metric == Measure::THROUGHPUT
            } else {
                self.limit(change.metric).is_some()
            }
        };
        let all = self
            .cells
            .iter()
            .flat_map(|pair| pair.changes.iter().map(move |change| (&pair.cell, change)));
        let mut changes = Vec::from_iter(
            all.filter(|(_, change)| is_asked(change) || change.verdict.is_a_change()),
        );
        changes.sort_by(|(_, a), (_, b)| {
            is_asked(b)
                .cmp(&is_asked(a))
                .then(b.change.abs().total_cmp(&a.change.abs()))
        });
        let shift = |(cell, change): (&String, &Change)| Shift {
            name: format!("{cell}: {}", change.metric.name()),
            text: format!(
                "{} ({})",
                signed(change.change),
                interval(change.change_ci95)
            ),
            tone: verdict(change.verdict).tone(),
            change: change.change,
            interval: change.change_ci95,
            limit: self.limit(change.metric),
        };
        changes.into_iter().take(MOST_DRAWN).map(shift).collect()
    }
}

fn verdict(direction: Direction) -> Entry {
    let text = capital(word(direction));
    match direction {
        Direction::Better => Entry::verdict(Tone::Good, text),
        Direction::Worse => Entry::verdict(Tone::Bad, text),
        Direction::Inconclusive => Entry::verdict(Tone::Mind, text),
        Direction::Same => text.into(),
    }
}

fn interval(Range { low, high }: Range) -> String {
    if 1.0 + high > USELESS_INTERVAL * (1.0 + low) {
        "too wide to tell".into()
    } else {
        format!("{} to {}", signed(low), signed(high))
    }
}

/// A part that only one fit tells apart lies in the other's remaining parts, so such fits aren't
/// set side by side.
fn token_times(base: &TokenTime, new: &TokenTime) -> Block {
    let parts = [
        ("Fixed", Some(base.fixed_ms), Some(new.fixed_ms)),
        ("For each stream", base.per_stream_ms, new.per_stream_ms),
        (
            "For each 1K of context, over all streams",
            base.per_k_context_ms,
            new.per_k_context_ms,
        ),
    ];
    let are_alike = parts
        .iter()
        .all(|(_, base, new)| base.is_some() == new.is_some());
    let mut rows = Vec::new();
    for (part, base, new) in parts {
        if are_alike && base.is_some() {
            rows.push(row![part, number(base), number(new)]);
        }
    }
    table(&["Part", "Base", "New"], 1, rows)
}

pub(super) fn judged(answer: Answer, outcome: Outcome) -> Answer {
    match outcome {
        Outcome::Pass => answer.judged(Tone::Good, "The gate passes."),
        Outcome::Undecided => {
            answer.judged(Tone::Mind, "The gate is UNDECIDED, so it doesn't pass.")
        }
        Outcome::Fail => answer.judged(Tone::Bad, "The gate FAILS."),
    }
}

/// What keeps the gate from passing.
pub(super) fn reasons(gate: &Gate, style: Style) -> Vec<String> {
    let mut reasons = gate.missed.clone();
    reasons.extend_from_slice(&gate.untrusted);
    reasons.extend_from_slice(&gate.undecided);
    if style.is_brief() && reasons.len() > MOST_NAMED + 1 {
        let others = reasons.split_off(MOST_NAMED);
        reasons.push(format!("--details lists {} more.", others.len()));
    }
    reasons
}
