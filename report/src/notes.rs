//! A report's words: failed checks, findings and notes.

use std::collections::BTreeMap;

use tokenswarm_common::result::{
    CacheMode, Cell, Outcome, Phase, Run, SHARED_PREFIX, Status, Withheld,
};

use crate::document::{Block, section};

/// A sentence that is said of more cells than this gives only their number.
const MOST_LABELS: usize = 4;

/// A sentence for each failed check.
pub(crate) fn faults(cell: &Cell) -> impl Iterator<Item = String> {
    cell.faults()
        .map(|check| format!("{}: {}", check.name, check.detail))
}

pub(crate) fn failed_checks(run: &Run) -> Vec<Block> {
    let mut items = Vec::new();
    for cell in &run.cells {
        for fault in faults(cell) {
            items.push(format!(
                "Cell {} is {}. {fault}",
                cell.label(),
                cell.status.words()
            ));
        }
    }
    section("Failed checks", [Block::List(items)])
}

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let all: Vec<_> = run.cells.iter().collect();
    let mut blocks = findings_and_notes(run, &all, Alike::InEveryWord);
    blocks.extend(section(
        "Withheld figures",
        [Block::List(by_cells(&all, withheld, Alike::InEveryWord))],
    ));
    blocks.extend(section(
        "Checks not measured",
        [Block::List(by_cells(
            &all,
            unmeasured_checks,
            Alike::InEveryWord,
        ))],
    ));
    blocks
}

/// Each doubt is said once, in the words of the first cell that has it.
pub(crate) fn brief_sections(run: &Run) -> Vec<Block> {
    // A search cuts its other probes short, and saturates some, on purpose.
    let matters = |cell: &&Cell| {
        !run.is_search()
            || cell.status.is_untrusted()
            || run.confirming_cell().or(run.cells.last()) == Some(cell)
    };
    let doubted: Vec<_> = run.cells.iter().filter(matters).collect();
    let mut blocks = findings_and_notes(run, &doubted, Alike::ButForFigures);
    blocks.extend(section(
        "Failed checks",
        [Block::List(by_cells(
            &doubted,
            |cell| faults(cell).collect(),
            Alike::InCheck,
        ))],
    ));
    blocks
}

fn findings_and_notes(run: &Run, cells: &[&Cell], alike: Alike) -> Vec<Block> {
    let (mut skipped, others): (Vec<&Cell>, Vec<&Cell>) = cells
        .iter()
        .partition(|cell| matches!(cell.status, Status::OverCapacity | Status::OverContext));
    // The first skipped cell of a row speaks for the rest.
    skipped.retain(|cell| cell.repeat == 0);
    skipped.dedup_by_key(|cell| (cell.phase, cell.context_tokens));

    let mut notes: Vec<_> = legend(run).into_iter().map(str::to_owned).collect();
    notes.extend_from_slice(&run.notes);
    notes.extend(by_cells(&skipped, |cell| cell.notes.clone(), alike));
    notes.extend(by_cells(&others, cell_notes, alike));

    let mut blocks = section(
        "What limits this server",
        [Block::List(run.diagnosis.findings.clone())],
    );
    blocks.extend(section("Notes", [Block::List(notes)]));

    blocks
}

/// How to read this run's tables.
fn legend(run: &Run) -> Vec<&'static str> {
    let has = |status| run.cells.iter().any(|cell| cell.status == status);
    let has_grid = run.cells.iter().any(|cell| {
        cell.phase == Phase::Decode && cell.workload.is_none() && cell.measured_s.is_some()
    });
    let is_cached =
        |cell: &Cell| cell.phase != Phase::Decode || cell.scant_cached_share().is_none();

    let mut notes = Vec::new();
    if has(Status::OverCapacity) {
        notes.push(match run.target.kv_capacity_tokens {
            None => {
                "Over capacity: not run, because the server couldn't hold fewer requests at this \
                 context."
            }
            Some(_) => {
                "Over capacity: not run, because this many requests at this context would exceed \
                 the server's KV cache."
            }
        });
    }
    if has(Status::OverContext) {
        notes.push(
            "Over context: not run, because the prompt and its output would exceed the model's \
             length.",
        );
    }
    if has_grid
        && !run.workload.whole_replies
        && run.workload.has_cache(CacheMode::Warm)
        && run.cells.iter().all(is_cached)
    {
        notes.push(
            "The grid's streams start together, with their prompts already cached. So its TTFT \
             mostly leaves out prefill, and its speed is that of decoding from the row's \
             context.",
        );
    }
    if has_grid && run.workload.prefix == SHARED_PREFIX {
        notes.push("Streams that share one prompt share its KV cache, which flatters concurrency.");
    }
    if run
        .cells
        .iter()
        .any(|cell| cell.repeat > 0 && cell.workload.is_none())
    {
        notes.push(
            "Speeds are means over the repeats, ± their 95% interval. A status is the worst \
             repeat's.",
        );
    }
    notes
}

fn cell_notes(cell: &Cell) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(how) = &cell.output_tokens_estimated {
        notes.push(format!("Output tokens are estimated (~) as {how}."));
    }
    if let Some(adjusted) = &cell.adjusted {
        notes.push(format!(
            "--precision ended the window early. Its speeds are corrected to the contexts that \
             {} s would have reached, and result.json has the raw ones.",
            adjusted.window_s
        ));
    }
    for reason in &cell.void_attempts {
        notes.push(format!("An attempt was discarded and run again: {reason}."));
    }
    notes.extend_from_slice(&cell.notes);
    notes
}

/// A sentence for each reason, with the figures that it withholds.
pub(crate) fn withheld(cell: &Cell) -> Vec<String> {
    let mut figures: Vec<(&str, Vec<&str>)> = Vec::new();
    for Withheld { figure, reason } in &cell.withheld {
        // Where the median goes, the whole time does.
        let name = match figure.rsplit_once('.') {
            _ if is_of_a_detail(figure) => continue,
            // No table has a prefill row's tail.
            Some((_, "p90" | "p99")) if cell.phase == Phase::Prefill => continue,
            Some((times, _)) if cell.why_withheld(&format!("{times}.p50")) == Some(reason) => times,
            _ => figure,
        };
        match figures.iter_mut().find(|(known, _)| known == reason) {
            Some((_, names)) if names.contains(&name) => {}
            Some((_, names)) => names.push(name),
            None => figures.push((reason, vec![name])),
        }
    }
    figures
        .iter()
        .map(|(reason, names)| format!("{}: {reason}", names.join(", ")))
        .collect()
}

/// Only `result.json` lists these. No table has them, or they repeat the cell's own.
fn is_of_a_detail(figure: &str) -> bool {
    let is_p95 = figure.ends_with(".p95");
    is_p95
        || [
            "classes.",
            "connect_ms",
            "send_lag_ms",
            "first_answer_ms.p9",
        ]
        .iter()
        .any(|start| figure.starts_with(start))
        || figure.contains("_from_schedule")
}

fn unmeasured_checks(cell: &Cell) -> Vec<String> {
    let unmeasured = cell
        .checks
        .iter()
        .filter(|check| check.outcome == Outcome::NotMeasured);
    unmeasured
        .map(|check| format!("{}: {}.", check.name, check.detail))
        .collect()
}

/// When two cells' sentences count as one.
#[derive(Clone, Copy)]
enum Alike {
    InEveryWord,
    ButForFigures,
    /// They begin with the name of one check.
    InCheck,
}

impl Alike {
    fn key(self, sentence: &str) -> String {
        match self {
            Self::InEveryWord => sentence.into(),
            // An s may be the plural of what a figure counts.
            Self::ButForFigures => sentence.replace(|c: char| !c.is_alphabetic() || c == 's', ""),
            Self::InCheck => sentence.split(':').next().unwrap_or_default().into(),
        }
    }
}

/// The cells that one sentence is said of.
struct Mentions {
    sentence: String,
    labels: Vec<String>,
    /// Some of the cells have other figures in it.
    varies: bool,
}

impl Mentions {
    fn tell(self) -> String {
        let cells = match self.labels.len() {
            count if self.varies => format!("{}, and {} more like it", self.labels[0], count - 1),
            ..=MOST_LABELS => self.labels.join(", "),
            count => format!("{count} cells"),
        };
        format!("[{cells}] {}", self.sentence)
    }
}

/// Each sentence once, with its cells, in the order of the first of them.
fn by_cells(cells: &[&Cell], sentences: fn(&Cell) -> Vec<String>, alike: Alike) -> Vec<String> {
    let mut places = BTreeMap::new();
    let mut said = Vec::new();
    for cell in cells {
        for sentence in sentences(cell) {
            let place = *places.entry(alike.key(&sentence)).or_insert(said.len());
            if place == said.len() {
                said.push(Mentions {
                    sentence: sentence.clone(),
                    labels: Vec::new(),
                    varies: false,
                });
            }
            said[place].varies |= said[place].sentence != sentence;
            said[place].labels.push(cell.label());
        }
    }
    said.into_iter().map(Mentions::tell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_that_cells_share_is_said_once_in_brief() {
        let cell = |streams, note: &str| Cell {
            phase: Phase::Decode,
            context_tokens: 1024,
            concurrency: Some(streams),
            notes: vec![note.into()],
            ..Cell::default()
        };
        let cells = [
            cell(1, "1 request failed."),
            cell(2, "The cache was full."),
            cell(4, "1,200 requests failed."),
        ];
        assert_eq!(
            by_cells(&cells.each_ref(), cell_notes, Alike::ButForFigures),
            [
                "[1K x 1, and 1 more like it] 1 request failed.",
                "[1K x 2] The cache was full."
            ]
        );
        assert_eq!(
            by_cells(&cells.each_ref(), cell_notes, Alike::InEveryWord).len(),
            3
        );
    }
}
