//! A comparison for people.

use tokenswarm_common::result::{Phase, TokenTime};
use tokenswarm_common::units::figure;

use super::change::{Verdict, signed};
use super::{Comparison, Gate, Pair, Standing};
use crate::document::{Block, Visual, capital, number, section, shown, table};
use crate::header::SIMULATED;
use crate::picture::{Axis, Chart, Line, Point};
use crate::style::Style;

const VERDICTS: [(Verdict, &str); 4] = [
    (Verdict::Better, "better"),
    (Verdict::Worse, "worse"),
    (Verdict::Same, "same"),
    (Verdict::Inconclusive, "inconclusive"),
];

impl Comparison {
    /// The verdict first, as suits a pull request.
    pub fn render(&self, style: Style) -> String {
        let changes = || self.cells.iter().flat_map(|pair| &pair.changes);
        let counts = VERDICTS.map(|(verdict, word)| {
            (
                changes().filter(|change| change.verdict == verdict).count(),
                word,
            )
        });
        let mut blocks = vec![
            Block::Title("Comparison".into()),
            Block::Paragraph(format!("From {} (base) to {} (new)", self.base, self.new)),
        ];
        blocks.extend(self.simulated.then(|| Block::Paragraph(SIMULATED.into())));
        blocks.extend(self.notes.iter().cloned().map(Block::Paragraph));
        blocks.push(match style {
            Style::Html => Block::Visual(Visual::Tiles(
                counts
                    .map(|(count, word)| [count.to_string(), word.into(), String::new()])
                    .into(),
            )),
            _ => Block::Paragraph(format!(
                "Figures: {}.",
                counts
                    .map(|(count, word)| format!("{count} {word}"))
                    .join(", ")
            )),
        });
        blocks.extend(self.gate.iter().flat_map(|gate| outcome(gate, style)));
        let differences = self.differences.iter().map(|difference| {
            vec![
                difference.what.clone(),
                shown(difference.base.clone(), |text| text),
                shown(difference.new.clone(), |text| text),
            ]
        });
        let left_out = self.cells.iter().filter_map(|pair| {
            Some(vec![
                pair.cell.clone(),
                standing(pair).into(),
                pair.reason.clone()?,
            ])
        });
        blocks.extend(section(
            "What differs in the set-up",
            [table(&["What", "Base", "New"], 3, differences)],
        ));
        blocks.extend(self.token_times.iter().flat_map(token_times));
        blocks.extend(section(
            "Not compared",
            [table(&["Cell", "Standing", "Why"], 3, left_out)],
        ));
        blocks.push(Block::Visual(Visual::Charts(
            [
                ("throughput", "Throughput in tok/s"),
                ("tpot.p50", "Time between tokens in ms"),
            ]
            .into_iter()
            .filter_map(|names| self.chart(names))
            .collect(),
        )));
        let legend =
            Block::Paragraph("Speeds are a second and times in ms. The interval is 95%.".into());
        blocks.extend(section(
            "Changes",
            [
                legend,
                table(
                    &[
                        "Cell", "Figure", "Verdict", "Base", "New", "Change", "Interval",
                    ],
                    3,
                    self.cells.iter().flat_map(rows),
                ),
            ],
        ));
        style.render(&blocks)
    }

    /// The new result against the base, with the line on which nothing has changed.
    fn chart(&self, (metric, title): (&str, &str)) -> Option<Chart> {
        let mut changes: Vec<_> = self
            .cells
            .iter()
            .filter(|pair| {
                pair.load
                    .as_ref()
                    .is_none_or(|load| load.phase != Phase::Prefill)
            })
            .flat_map(|pair| &pair.changes)
            .filter(|change| change.metric == metric)
            .collect();
        changes.sort_by(|a, b| a.base.total_cmp(&b.base));
        let point = |x, y| Point {
            x,
            y,
            is_hollow: false,
        };
        let lines = [
            (
                "new",
                changes
                    .iter()
                    .map(|change| point(change.base, change.new))
                    .collect(),
            ),
            (
                "no change",
                changes
                    .iter()
                    .map(|change| point(change.base, change.base))
                    .collect(),
            ),
        ];
        Chart::of(
            format!("{title}, cell by cell"),
            (Axis::Linear, "base"),
            (Axis::Linear, "new"),
            lines.map(|(name, points)| Line {
                name: name.into(),
                points,
            }),
        )
    }
}

/// A part that only one fit tells apart lies in the other's remaining parts, so such fits aren't set side by side.
fn token_times(fits: &[TokenTime; 2]) -> Vec<Block> {
    let [base, new] = fits
        .each_ref()
        .map(|fit| [Some(fit.fixed_ms), fit.per_stream_ms, fit.per_k_context_ms]);
    let is_alike = base.map(|part| part.is_some()) == new.map(|part| part.is_some());
    let parts = [
        "Fixed",
        "For each stream",
        "For each 1K of context, over all streams",
    ]
    .into_iter()
    .zip(base)
    .zip(new);
    let rows = parts
        .filter(|((_, base), _)| is_alike && base.is_some())
        .map(|((part, base), new)| vec![part.into(), number(base), number(new)]);
    section(
        "The time for a token in ms, as fitted to each matrix",
        [table(&["Part", "Base", "New"], 1, rows)],
    )
}

fn standing(pair: &Pair) -> &'static str {
    match pair.standing {
        Standing::Missing => "Missing",
        Standing::Untrusted => "Untrusted",
        Standing::Added | Standing::Compared => "Added",
    }
}

fn outcome(gate: &Gate, style: Style) -> Vec<Block> {
    let is_good = gate.passed;
    let text = if is_good {
        "The gate passes."
    } else {
        "The gate FAILS."
    }
    .into();
    let doubts = gate
        .doubtful
        .iter()
        .map(|doubt| format!("{doubt}, which may be noise. A longer run or --repeat would tell."));
    let reasons: Vec<_> = gate
        .missed
        .iter()
        .chain(&gate.untrusted)
        .cloned()
        .chain(doubts)
        .collect();
    let verdict = if style == Style::Html {
        Block::Visual(Visual::Banner { is_good, text })
    } else {
        Block::Paragraph(text)
    };
    [verdict]
        .into_iter()
        .chain((!reasons.is_empty()).then_some(Block::List(reasons)))
        .collect()
}

fn rows(pair: &Pair) -> impl Iterator<Item = Vec<String>> {
    pair.changes.iter().map(|change| {
        let word = VERDICTS
            .iter()
            .find(|verdict| verdict.0 == change.verdict)
            .map_or("", |verdict| verdict.1);
        let (low, high) = (change.change_ci95.low, change.change_ci95.high);
        let interval = if 1.0 + high > 100.0 * (1.0 + low) {
            "too wide to tell".into()
        } else {
            format!("{} to {}", signed(low), signed(high))
        };
        vec![
            pair.cell.clone(),
            change.metric.clone(),
            capital(word),
            figure(change.base),
            figure(change.new),
            signed(change.change),
            interval,
        ]
    })
}
