//! The contexts and levels that a run's cells are made of, whatever their requests.

use std::collections::BTreeSet;

use tokenswarm_common::result::{CacheMode, Cell};
use tokenswarm_common::units;

use crate::error::Error;
use crate::settings::{CellSettings, Context};
use crate::target::Limits;

const USUAL_LEVELS: [u32; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const MOST_CELLS: usize = 10_000;
/// `max` leaves this much of the model's limit unused, or a sixteenth where that would leave too
/// little.
const LIMIT_MARGIN: u32 = 1024;
/// A shorter prompt is little but the chat template.
const LEAST_CONTEXT: u32 = 64;
/// A query or a sentence, a passage, and a page. Where the limit is unknown, only what every model
/// takes.
const USUAL_INPUTS: [u32; 3] = [128, 512, 2048];
const BLIND_INPUTS: [u32; 2] = [64, 128];

/// In order, each once.
pub(super) fn sorted(values: impl IntoIterator<Item = u32>) -> Vec<u32> {
    BTreeSet::from_iter(values).into_iter().collect()
}

/// The numbers of streams: those asked for, or else the usual ones that the server and the cell's
/// requests can fill.
pub(super) fn levels(
    asked: &[u32],
    settings: &CellSettings,
    limits: &Limits,
) -> Result<Vec<u32>, Error> {
    let requests = settings.length.requests().unwrap_or(u64::MAX);
    if let Some(level) = asked.iter().find(|level| u64::from(**level) > requests) {
        return Err(Error::Input(format!(
            "{requests} requests can't fill {level} streams. Raise --requests, or lower \
             --concurrency."
        )));
    }
    if !asked.is_empty() {
        return Ok(sorted(asked.iter().copied()));
    }
    let fits = |level: &u32| {
        u64::from(*level) <= requests && limits.running.is_none_or(|most| *level <= most)
    };
    Ok(USUAL_LEVELS.into_iter().filter(fits).collect())
}

/// In tokens, for replies of `output` tokens.
pub(super) fn resolve(asked: &[Context], limits: &Limits, output: u32) -> Result<Vec<u32>, Error> {
    let mut contexts = Vec::new();
    for context in asked {
        match context {
            Context::Tokens(tokens) => contexts.push(*tokens),
            Context::Max => contexts.push(longest_context(limits, output)?),
            Context::UsualInputs => match limits.longest_input() {
                Some(longest) => contexts.extend(USUAL_INPUTS.map(|tokens| tokens.min(longest))),
                None => contexts.extend(BLIND_INPUTS),
            },
        }
    }
    Ok(sorted(contexts))
}

pub(super) fn longest_context(limits: &Limits, output: u32) -> Result<u32, Error> {
    let Some(limit) = limits.context else {
        return Err(Error::Input(
            "the server doesn't report its context limit, so `max` has no value. Pass \
             --max-context."
                .into(),
        ));
    };
    if let Some(longest) = limits.longest_input() {
        return Ok(longest);
    }
    for margin in [LIMIT_MARGIN, limit / 16] {
        let context = limit.saturating_sub(output.saturating_add(margin));
        if context >= LEAST_CONTEXT {
            return Ok(context);
        }
    }
    Err(Error::Input(format!(
        "{output} output tokens leave no room for a prompt in the model's {limit}. Lower \
         --max-tokens."
    )))
}

/// All cells once, then all again, so that a slow spell of the server's doesn't meet every repeat
/// of one cell.
pub(super) fn repeated(once: &[Cell], settings: &CellSettings) -> Vec<Cell> {
    let mut cells = Vec::new();
    for repeat in 0..settings.repeats {
        cells.extend(once.iter().map(|cell| Cell {
            repeat,
            ..cell.clone()
        }));
    }
    cells
}

pub(super) fn require_few(once: usize, settings: &CellSettings) -> Result<(), Error> {
    let count = once * settings.repeats as usize;
    if count > MOST_CELLS {
        return Err(Error::Input(format!(
            "that makes {count} cells, and a run holds at most {MOST_CELLS}. Split it."
        )));
    }
    Ok(())
}

pub(super) fn require_new_prompts(context: u32, settings: &CellSettings) -> Result<(), Error> {
    if settings.cache == CacheMode::Cold && settings.prefix.tokens_of(context) == context {
        return Err(Error::Input(format!(
            "every request is to be new, but --prefix {} makes all prompts of {} tokens the same. \
             Shorten the prefix, or use --prefix shared --cache warm.",
            settings.prefix,
            units::tokens(context)
        )));
    }
    Ok(())
}
