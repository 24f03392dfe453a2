//! What a warm matrix's cells take from those before them: their prefill, and their speed.

use tokenswarm_common::result::{Cell, Phase, Status};

use super::cell_plan::{Neighbour, PREFILL_BUDGET};
use super::estimate;

/// Closer contexts tell too little of what a longer one costs.
const LEAST_CONTEXT_RATIO: f64 = 1.4;

fn is_due(cell: &Cell, phase: Phase) -> bool {
    cell.phase == phase && cell.status == Status::NotRun
}

/// The rows so far show that this one will take a single sample.
fn is_slow(row: &Cell, cells: &[Cell]) -> bool {
    estimate::by_neighbours(cells, row.context_tokens)
        .is_some_and(|seconds| seconds >= PREFILL_BUDGET.as_secs_f64())
}

fn next_decode(row: &Cell, cells: &[Cell]) -> Option<usize> {
    cells
        .iter()
        .position(|cell| is_due(cell, Phase::Decode) && cell.repeat == row.repeat)
}

/// The place of the cell to run, given the first that is due. A slow prefill row waits until the
/// shorter decode rows have run, so that its prompt is still cached when its own decode row begins.
pub(super) fn in_turn(first: usize, cells: &[Cell]) -> usize {
    let row = &cells[first];
    match next_decode(row, cells) {
        Some(decode)
            if row.phase == Phase::Prefill
                && is_slow(row, cells)
                && cells[decode].context_tokens < row.context_tokens =>
        {
            decode
        }
        _ => first,
    }
}

/// It is a slow prefill row, and its decode row comes next.
pub(super) fn primes_its_row(row: &Cell, cells: &[Cell]) -> bool {
    row.phase == Phase::Prefill
        && row.attempts == 0
        && is_slow(row, cells)
        && next_decode(row, cells)
            .is_some_and(|decode| cells[decode].context_tokens == row.context_tokens)
}

/// A decode row extends the prompts of the one before, unless its prefill row has primed it with
/// text of its own.
pub(super) fn extended_row(cell: &Cell, cells: &[Cell]) -> u32 {
    let had_one_sample = |row: &&Cell| {
        row.phase == Phase::Prefill && row.ttft_ms.as_ref().is_some_and(|ttft| ttft.count == 1)
    };
    let contexts = cells
        .iter()
        .filter(had_one_sample)
        .map(|row| row.context_tokens);
    contexts
        .filter(|context| *context <= cell.context_tokens)
        .max()
        .unwrap_or(0)
}

pub(super) fn neighbour(cell: &Cell, cells: &[Cell]) -> Option<Neighbour> {
    let distance = |other: &Cell| {
        (f64::from(other.context_tokens) / f64::from(cell.context_tokens))
            .ln()
            .abs()
    };
    let alike = cells.iter().filter(|other| {
        other.phase == Phase::Decode
            && other.status == Status::Valid
            && other.concurrency == cell.concurrency
            && distance(other) >= LEAST_CONTEXT_RATIO.ln()
    });
    let nearest = alike.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    Some(Neighbour {
        context_tokens: nearest.mean_warm_context()?,
        token_s: nearest.tpot_ms.as_ref()?.mean? / 1000.0,
    })
}
