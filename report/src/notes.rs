//! A report's words: failed checks, findings and notes.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Outcome, Phase, Run, Status};

use crate::document::{Block, section};

/// A sentence for each failed check.
pub(crate) fn faults(cell: &Cell) -> impl Iterator<Item = String> {
    cell.faults()
        .map(|check| format!("{}: {}", check.name, check.detail))
}

pub(crate) fn failed_checks(run: &Run) -> Vec<Block> {
    let faults = run.cells.iter().flat_map(|cell| {
        faults(cell)
            .map(|fault| format!("Cell {} is {}. {fault}", cell.label(), cell.status.words()))
    });
    section("Failed checks", [Block::List(faults.collect())])
}

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let has = |status| run.cells.iter().any(|cell| cell.status == status);
    let has_decode = run.cells.iter().any(|cell| {
        cell.phase == Phase::Decode && cell.workload.is_none() && cell.measured_s.is_some()
    });
    let is_cached =
        |cell: &Cell| cell.phase != Phase::Decode || cell.scant_cached_share().is_none();
    let general = [
        (
            has(Status::OverCapacity) && run.target.kv_capacity_tokens.is_none(),
            "Over capacity: not run, because the server couldn't hold fewer requests at this context.",
        ),
        (
            has(Status::OverCapacity) && run.target.kv_capacity_tokens.is_some(),
            "Over capacity: not run, because this many requests at this context would exceed the server's KV cache.",
        ),
        (
            has(Status::OverContext),
            "Over context: not run, because the prompt and its output would exceed the model's length.",
        ),
        (
            has_decode && run.workload.cache == "warm" && run.cells.iter().all(is_cached),
            "The grid's TTFT is measured with the prompt already cached, so it mostly leaves out prefill.",
        ),
        (
            has_decode && run.workload.prefix == "shared",
            "Streams that share one prompt share its KV cache, which flatters concurrency.",
        ),
        (
            run.cells
                .iter()
                .any(|cell| cell.repeat > 0 && cell.workload.is_none()),
            "Speeds are means over the repeats, ± their 95% interval. A status is the worst repeat's.",
        ),
    ];
    let general = general
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| note.to_owned());
    let ran = || {
        run.cells
            .iter()
            .filter(|cell| cell.status.has_run() || cell.status == Status::NotRun)
    };
    let of_cells = by_cells(ran(), |cell| {
        let estimated = cell
            .output_tokens_estimated
            .iter()
            .map(|how| format!("Output tokens are estimated (~) as {how}."));
        estimated
            .chain(
                cell.void_attempts
                    .iter()
                    .map(|reason| format!("An attempt was void: {reason}.")),
            )
            .chain(cell.notes.iter().cloned())
            .collect()
    });
    let skipped = run.cells.iter().filter(|cell| {
        cell.repeat == 0 && matches!(cell.status, Status::OverCapacity | Status::OverContext)
    });
    let mut row = None;
    let first_in_row = skipped.filter(|cell| {
        row.replace((cell.phase, cell.context_tokens)) != Some((cell.phase, cell.context_tokens))
    });
    let unmeasured = by_cells(ran(), |cell| {
        cell.checks
            .iter()
            .filter(|check| check.outcome == Outcome::NotMeasured)
            .map(|check| format!("{}: {}.", check.name, check.detail))
            .collect()
    });
    let notes = general
        .chain(run.notes.iter().cloned())
        .chain(by_cells(first_in_row, |cell| cell.notes.clone()))
        .chain(of_cells);
    [
        ("What limits this server", run.diagnosis.findings.clone()),
        ("Notes", notes.collect()),
        ("Checks not measured", unmeasured),
    ]
    .into_iter()
    .flat_map(|(heading, items)| section(heading, [Block::List(items)]))
    .collect()
}

/// Each sentence once, with the cells that it is said of.
fn by_cells<'a>(
    cells: impl Iterator<Item = &'a Cell>,
    sentences: impl Fn(&Cell) -> Vec<String>,
) -> Vec<String> {
    let mut said: BTreeMap<String, (usize, Vec<String>)> = BTreeMap::new();
    for (order, cell) in cells.enumerate() {
        sentences(cell).into_iter().for_each(|sentence| {
            said.entry(sentence)
                .or_insert((order, Vec::new()))
                .1
                .push(cell.label())
        });
    }
    let mut said: Vec<_> = said.into_iter().collect();
    said.sort_by_key(|(_, (order, _))| *order);
    let tell = |(sentence, (_, labels)): (String, (usize, Vec<String>))| match labels.len() {
        ..=4 => format!("[{}] {sentence}", labels.join(", ")),
        count => format!("[{count} cells] {sentence}"),
    };
    said.into_iter().map(tell).collect()
}
