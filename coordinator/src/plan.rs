//! The matrix's cells, from the settings and what the server is known to hold.

use tokenswarm_common::result::{Cell, Phase, Status};
use tokenswarm_common::units::{self, grouped};

use crate::error::Error;
use crate::placement::share;
use crate::settings::{Context, Length, Matrix};

const CONCURRENCY: [u32; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const SHORT_ROW: u32 = 1024;
const MOST_CELLS: usize = 10_000;

/// Room at the model's limit for the one token of output, and for engines that keep a few back.
const PREFILL_MARGIN: u32 = 8;

/// What the replicas can hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) context: Option<u32>,
    /// One for each replica.
    pub(crate) capacities: Vec<Option<u64>>,
    /// The most streams at which no replica keeps one waiting.
    pub(crate) running: Option<u32>,
}

impl Limits {
    /// The size of a cell's prompts: its context, unless that is a prefill at the model's limit.
    pub(crate) fn prompt_tokens(&self, cell: &Cell) -> u32 {
        let room = self
            .context
            .filter(|_| cell.phase == Phase::Prefill)
            .map(|limit| limit.saturating_sub(PREFILL_MARGIN));
        room.map_or(cell.context_tokens, |room| room.min(cell.context_tokens))
    }
}

pub(crate) fn max_tokens(matrix: &Matrix, limits: &Limits) -> u32 {
    matrix.max_tokens.unwrap_or(match limits.context {
        Some(limit) => (limit / 8).clamp(1, 4096),
        None => 1024,
    })
}

pub(crate) fn plan(matrix: &Matrix, limits: &Limits) -> Result<Vec<Cell>, Error> {
    let output = max_tokens(matrix, limits);
    let contexts = match (&matrix.contexts[..], limits.context) {
        ([], None) => vec![1024, 2048, 4096, 8192],
        ([], Some(limit)) => {
            let (first, last) = (
                (1 << (limit / 8).max(1).ilog2()).clamp(128, 8192),
                longest(limits, output)?,
            );
            std::iter::successors(Some(first), |context| Some(context * 2))
                .take_while(|context| *context < last)
                .chain([last])
                .collect()
        }
        (asked, _) => resolve(asked, limits, output)?,
    };
    let prefills = match &matrix.prefill_contexts[..] {
        _ if matrix.no_prefill => Vec::new(),
        [] => sorted(
            contexts
                .iter()
                .copied()
                .chain(limits.context.filter(|_| matrix.contexts.is_empty())),
        ),
        asked => resolve(asked, limits, output)?,
    };
    let levels = levels(matrix, limits)?;
    require_few((prefills.len() + contexts.len() * levels.len()) * matrix.repeats as usize)?;
    contexts
        .iter()
        .try_for_each(|context| require_new_prompts(matrix, *context))?;

    let cell = |phase, context, output, streams| {
        fitted(
            matrix,
            limits,
            Cell {
                phase,
                context_tokens: context,
                max_tokens: output,
                concurrency: Some(streams),
                ..Cell::default()
            },
        )
    };
    let grid: Vec<_> = contexts
        .iter()
        .flat_map(|context| {
            levels
                .iter()
                .map(|level| cell(Phase::Decode, *context, output, *level))
        })
        .collect();
    let is_homeless = |level: &&u32| {
        matrix.contexts.is_empty()
            && contexts[0] > SHORT_ROW
            && !grid
                .iter()
                .any(|cell| cell.streams() == **level && cell.status == Status::NotRun)
    };
    let short_row = levels
        .iter()
        .filter(is_homeless)
        .map(|level| cell(Phase::Decode, SHORT_ROW, output.min(SHORT_ROW), *level));
    let once: Vec<_> = prefills
        .iter()
        .map(|context| cell(Phase::Prefill, *context, 1, 1))
        .chain(short_row)
        .chain(grid.iter().cloned())
        .collect();
    Ok(repeated(matrix, &once))
}

pub(crate) fn repeated(matrix: &Matrix, once: &[Cell]) -> Vec<Cell> {
    (0..matrix.repeats)
        .flat_map(|repeat| {
            once.iter().map(move |cell| Cell {
                repeat,
                ..cell.clone()
            })
        })
        .collect()
}

pub(crate) fn require_new_prompts(matrix: &Matrix, context: u32) -> Result<(), Error> {
    if matrix.is_cold && matrix.prefix.tokens_of(context) == context {
        return Err(Error::Input(format!(
            "every request is to be new, but --prefix {} makes all prompts of {} tokens the same. Shorten the prefix, or use --prefix shared --cache warm.",
            matrix.prefix,
            units::tokens(context)
        )));
    }
    Ok(())
}

pub(crate) fn require_few(count: usize) -> Result<(), Error> {
    if count > MOST_CELLS {
        return Err(Error::Input(format!(
            "that makes {count} cells, and a run holds at most {MOST_CELLS}. Split it."
        )));
    }
    Ok(())
}

pub(crate) fn levels(matrix: &Matrix, limits: &Limits) -> Result<Vec<u32>, Error> {
    let requests = if let Length::Requests(count) = matrix.length {
        count
    } else {
        u64::MAX
    };
    let is_filled = |level: &u32| u64::from(*level) <= requests;
    match &matrix.concurrency[..] {
        [] => Ok(CONCURRENCY
            .into_iter()
            .filter(|level| is_filled(level) && limits.running.is_none_or(|most| *level <= most))
            .collect()),
        asked if let Some(level) = asked.iter().find(|level| !is_filled(level)) => {
            Err(Error::Input(format!(
                "{requests} requests can't fill {level} streams. Raise --requests, or lower --concurrency."
            )))
        }
        asked => Ok(sorted(asked.iter().copied())),
    }
}

fn sorted(values: impl Iterator<Item = u32>) -> Vec<u32> {
    values
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

pub(crate) fn resolve(asked: &[Context], limits: &Limits, output: u32) -> Result<Vec<u32>, Error> {
    let tokens = asked.iter().map(|context| match context {
        Context::Tokens(tokens) => Ok(*tokens),
        Context::Max => longest(limits, output),
    });
    Ok(sorted(tokens.collect::<Result<Vec<_>, _>>()?.into_iter()))
}

/// The limit less the output less 1,024, or less a sixteenth where that would leave too little.
fn longest(limits: &Limits, output: u32) -> Result<u32, Error> {
    let unknown = || {
        Error::Input(
            "the server doesn't tell its context limit, so `max` has no value. Pass --max-context."
                .into(),
        )
    };
    let limit = limits.context.ok_or_else(unknown)?;
    let fitting = [1024, limit / 16]
        .into_iter()
        .filter_map(|margin| limit.checked_sub(output.saturating_add(margin)))
        .find(|context| *context >= 64);
    fitting.ok_or_else(|| {
        Error::Input(format!(
            "{output} output tokens leave no room for a prompt in the model's {limit}. Lower --max-tokens."
        ))
    })
}

/// Marks a cell that can't run, with the arithmetic.
fn fitted(matrix: &Matrix, limits: &Limits, mut cell: Cell) -> Cell {
    let (context, output) = (cell.context_tokens, cell.max_tokens);
    let is_prefill = cell.phase == Phase::Prefill;
    let length = if is_prefill {
        context
    } else {
        context + output
    };
    if let Some(limit) = limits.context.filter(|limit| length > *limit) {
        let sum = if is_prefill {
            String::new()
        } else {
            format!("{} + {} = ", grouped(context), grouped(output))
        };
        cell.notes.push(format!(
            "Needs {sum}{} tokens, and the model takes {}.",
            grouped(length),
            grouped(limit)
        ));
        return Cell {
            status: Status::OverContext,
            ..cell
        };
    }
    let prompt = limits.prompt_tokens(&cell);
    let shared = if is_prefill {
        0
    } else {
        matrix.prefix.tokens_of(context)
    };
    for (replica, capacity) in limits.capacities.iter().enumerate() {
        let streams = share(cell.streams(), replica, limits.capacities.len());
        let need = u64::from(shared) + u64::from(streams) * u64::from(prompt - shared + output);
        if let Some(capacity) = capacity.filter(|capacity| streams > 0 && need > *capacity) {
            let common = if shared > 0 {
                format!("{} shared + ", grouped(shared))
            } else {
                String::new()
            };
            let holder = if limits.capacities.len() > 1 {
                format!("replica {}", replica + 1)
            } else {
                "the server".into()
            };
            cell.notes.push(format!(
                "Needs {common}{streams} x ({} + {}) = {} tokens of KV cache, and {holder} has {}.",
                grouped(prompt - shared),
                grouped(output),
                grouped(need),
                grouped(capacity)
            ));
            return Cell {
                status: Status::OverCapacity,
                ..cell
            };
        }
    }
    if prompt < context {
        cell.notes.push(format!(
            "The prompt is cut to {} tokens, to fit the model's limit with its output.",
            grouped(prompt)
        ));
    }
    cell
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(matrix: Matrix, context: Option<u32>, capacities: &[u64]) -> Vec<(String, Status)> {
        let limits = Limits {
            context,
            capacities: capacities.iter().copied().map(Some).collect(),
            running: Some(2),
        };
        plan(
            &Matrix {
                repeats: 1,
                ..matrix
            },
            &limits,
        )
        .unwrap()
        .iter()
        .map(|cell| (cell.label(), cell.status))
        .collect()
    }

    #[test]
    fn a_small_model_gets_a_small_matrix() {
        let labels: Vec<_> = planned(Matrix::default(), Some(2048), &[8192])
            .into_iter()
            .map(|cell| cell.0)
            .collect();
        let expected = "prefill 256, prefill 512, prefill 768, prefill 2K, 256 x 1, 256 x 2, 512 x 1, 512 x 2, 768 x 1, 768 x 2";
        assert_eq!(labels.join(", "), expected);
    }

    #[test]
    fn each_replicas_share_is_held_against_its_own_capacity() {
        let matrix = Matrix {
            contexts: vec![Context::Tokens(900)],
            concurrency: vec![5, 6],
            max_tokens: Some(100),
            no_prefill: true,
            ..Matrix::default()
        };
        let statuses: Vec<_> = planned(matrix, None, &[9000, 2000])
            .into_iter()
            .map(|cell| cell.1)
            .collect();
        assert_eq!(statuses, [Status::NotRun, Status::OverCapacity]);
    }
}
