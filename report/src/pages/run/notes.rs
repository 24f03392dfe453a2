//! A report's words: failed checks, findings and notes.

use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{
    CacheMode, Cell, Outcome, Phase, Run, SHARED_PREFIX, Statistic, Status, Topic,
};

use super::{matrix, workers};
use crate::document::{Block, section};

/// A sentence that is said of more cells than this gives only their number.
const MOST_LABELS: usize = 4;

/// What a sentence about a cell is about. A brief report says each subject once.
#[derive(Clone, PartialEq)]
enum Subject {
    Note(Topic),
    Check(String),
    EstimatedTokens,
    Precision,
    /// Only the same sentence is like it.
    Own,
}

type Sentences = Vec<(Subject, String)>;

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
    let by_check = |cell: &Cell| {
        let subjects = cell
            .faults()
            .map(|check| Subject::Check(check.name.clone()));
        subjects.zip(faults(cell)).collect()
    };
    let mut blocks = findings_and_notes(run, &doubted, Alike::InSubject);
    blocks.extend(section(
        "Failed checks",
        [Block::List(by_cells(&doubted, by_check, Alike::InSubject))],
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
    notes.extend(rejudged(run));
    notes.extend(by_cells(&skipped, own_notes, alike));
    notes.extend(match alike {
        Alike::InEveryWord => by_cells(&others, cell_notes, alike),
        Alike::InSubject => by_cells(&others, beyond_the_answer, alike),
    });
    let mut blocks = section(
        "What limits this server",
        [Block::List(run.diagnosis.findings.clone())],
    );
    blocks.extend(section("Notes", [Block::List(notes)]));
    blocks
}

fn rejudged(run: &Run) -> Option<String> {
    let was = run.rejudged.as_ref()?;
    let slo = run.workload.slo.as_ref()?;
    Some(match &was.ran_with_slo {
        Some(own) if was.was_search => format!(
            "These cells are the probes of a search for {own}. They are judged again by {slo}, \
             whose limit may lie anywhere between two of them."
        ),
        Some(own) => format!("These cells ran with {own}, and are judged again by {slo}."),
        None => format!("These cells ran without an SLO, and are judged by {slo}."),
    })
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
        notes.push("Over capacity: not run, because the server has no room for this many requests at this context.");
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
    let mut places = matrix::rows(run, Phase::Decode)
        .into_values()
        .flat_map(|row| row.into_values());
    if places.any(|place| place.noise().is_some()) {
        notes.push("A ± in the grid marks a noisy cell, whose 95% interval is wider than 5% to either side.");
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

fn own_notes(cell: &Cell) -> Sentences {
    let with_subject = |(topic, text): (Topic, &str)| match topic {
        Topic::Other => (Subject::Own, text.into()),
        topic => (Subject::Note(topic), text.into()),
    };
    cell.notes.iter().map(with_subject).collect()
}

fn cell_notes(cell: &Cell) -> Sentences {
    let mut notes = Vec::new();
    if let Some(how) = &cell.output_tokens_estimated {
        notes.push((
            Subject::EstimatedTokens,
            format!("Output tokens are estimated (~) as {how}."),
        ));
    }
    if let Some(adjusted) = &cell.adjusted {
        let note = format!(
            "--precision ended the window early. Its speeds are corrected to the contexts that \
             {} s would have reached, and result.json has the raw ones.",
            adjusted.window_s
        );
        notes.push((Subject::Precision, note));
    }
    for reason in &cell.void_attempts {
        notes.push((
            Subject::Own,
            format!("An attempt was discarded and run again: {reason}."),
        ));
    }
    notes.extend(own_notes(cell));
    notes
}

fn beyond_the_answer(cell: &Cell) -> Sentences {
    let mut notes = cell_notes(cell);
    notes.retain(|(subject, _)| !matches!(subject, Subject::Note(topic) if workers::FINDINGS.contains(topic)));
    notes
}

/// A sentence for each reason, with the figures that it withholds.
fn withheld(cell: &Cell) -> Sentences {
    let shown = shown_paths(cell);
    let mut reasons: Vec<(&str, Vec<&str>)> = Vec::new();
    for entry in &cell.withheld {
        let Some((_, name)) = shown.iter().find(|(path, _)| *path == entry.figure) else {
            continue;
        };
        match reasons.iter_mut().find(|(known, _)| *known == entry.reason) {
            Some((_, known)) => known.push(name),
            None => reasons.push((&entry.reason, vec![name])),
        }
    }
    reasons
        .iter()
        .map(|(reason, names)| (Subject::Own, format!("{}: {reason}", names.join(", "))))
        .collect()
}

/// The figures that a table may show, each with its name. Only `result.json` lists the others.
fn shown_paths(cell: &Cell) -> Vec<(String, String)> {
    use Statistic::{Max, P50, P90, P99};
    let mut paths = Vec::new();
    for figure in Figure::all() {
        let spec = figure.spec();
        let Some(metric) = spec.metric else {
            paths.push((spec.path.into(), spec.path.into()));
            continue;
        };
        let statistics: &[_] = match figure {
            _ if spec.rule.is_none() => continue,
            // Where the median goes, the whole time does.
            _ if cell.withheld_time(metric, P50).is_some() => {
                paths.push((P50.path_in(spec.path), spec.path.into()));
                continue;
            }
            Figure::FirstAnswer => continue,
            _ if cell.phase == Phase::Prefill => continue,
            Figure::ChunkGap => &[P90, P99, Max],
            _ => &[P90, P99],
        };
        paths.extend(
            statistics
                .iter()
                .map(|statistic| (statistic.path_in(spec.path), statistic.path_in(spec.path))),
        );
    }
    paths
}

fn unmeasured_checks(cell: &Cell) -> Sentences {
    let unmeasured = cell
        .checks
        .iter()
        .filter(|check| check.outcome == Outcome::NotMeasured);
    unmeasured
        .map(|check| (Subject::Own, format!("{}: {}.", check.name, check.detail)))
        .collect()
}

/// When two cells' sentences count as one.
#[derive(Clone, Copy, PartialEq)]
enum Alike {
    InEveryWord,
    InSubject,
}

/// The cells that one sentence is said of.
struct Mentions {
    subject: Subject,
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
fn by_cells(cells: &[&Cell], sentences: fn(&Cell) -> Sentences, alike: Alike) -> Vec<String> {
    let mut said: Vec<Mentions> = Vec::new();
    for cell in cells {
        for (subject, sentence) in sentences(cell) {
            let has_likes = alike == Alike::InSubject && subject != Subject::Own;
            let label = cell.label();
            // Two notes of one cell, such as on two clauses, are two matters.
            let is_like = |known: &&mut Mentions| {
                known.sentence == sentence
                    || has_likes && known.subject == subject && known.labels.last() != Some(&label)
            };
            match said.iter_mut().find(is_like) {
                Some(known) => {
                    known.varies |= known.sentence != sentence;
                    known.labels.push(label);
                }
                None => said.push(Mentions {
                    subject,
                    sentence,
                    labels: vec![label],
                    varies: false,
                }),
            }
        }
    }
    said.into_iter().map(Mentions::tell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_that_cells_share_is_said_once_in_brief() {
        let cell = |streams, topic, note: &str| Cell {
            context_tokens: 1024,
            concurrency: Some(streams),
            notes: [(topic, note)].into_iter().collect(),
            ..Cell::default()
        };
        let cells = [
            cell(1, Topic::Reopened, "1 request went out again."),
            cell(2, Topic::Other, "Agent a1 stands apart."),
            cell(4, Topic::Reopened, "1,200 requests went out again."),
            cell(8, Topic::Other, "Agent a2 stands apart."),
        ];
        assert_eq!(
            by_cells(&cells.each_ref(), cell_notes, Alike::InSubject),
            [
                "[1K x 1, and 1 more like it] 1 request went out again.",
                "[1K x 2] Agent a1 stands apart.",
                "[1K x 8] Agent a2 stands apart."
            ]
        );
        assert_eq!(
            by_cells(&cells.each_ref(), cell_notes, Alike::InEveryWord).len(),
            4
        );
    }
}
