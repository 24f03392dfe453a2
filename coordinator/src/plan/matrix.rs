//! The speed matrix's cells, from the settings and what the server is known to hold.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Phase, Status, Topic};
use tokenswarm_common::units::grouped;

use super::cell_key::{CellKey, Fit, Load};
use super::grid;
use crate::error::Error;
use crate::experiment::{Matrix, PrefillRows};
use crate::fleet::placement::share;
use crate::settings::CellSettings;
use crate::target::Limits;

/// For a server that doesn't tell its context limit.
const BLIND_CONTEXTS: [u32; 4] = [1024, 2048, 4096, 8192];
const BLIND_OUTPUT: u32 = 1024;
/// Otherwise the output and the first context are an eighth of the limit, within these bounds.
const LONGEST_OUTPUT: u32 = 4096;
const SHORTEST_FIRST_CONTEXT: u32 = 128;
const LONGEST_FIRST_CONTEXT: u32 = 8192;
/// A level that fits in no row of the usual grid is measured at this context, with at most as much
/// output.
const SHORT_ROW: u32 = 1024;
/// A server that keeps a queue while it runs under this share of the streams has no slot for more.
const MOST_RUNNING_SHARE: f64 = 0.75;
/// Room at the model's limit beside the output, for engines that keep a few tokens back.
const PREFILL_MARGIN: u32 = 7;

pub(super) fn max_tokens(settings: &CellSettings, limits: &Limits) -> u32 {
    let usual = limits
        .context
        .map_or(BLIND_OUTPUT, |limit| (limit / 8).clamp(1, LONGEST_OUTPUT));
    settings
        .max_tokens
        .unwrap_or(usual.max(limits.least_output))
}

/// The size of a cell's prompts: its context, unless that is a prefill at the model's limit.
pub(super) fn prompt_tokens(key: &CellKey, limits: &Limits) -> u32 {
    match limits.context {
        Some(limit) if key.load == Load::Prefill => key
            .context_tokens
            .min(limit.saturating_sub(PREFILL_MARGIN + key.max_tokens)),
        _ => key.context_tokens,
    }
}

/// The beginning that a cell's prompts have in common. Prefill rows share nothing.
pub(super) fn shared_tokens(key: &CellKey, settings: &CellSettings) -> u32 {
    if key.load == Load::Prefill {
        0
    } else {
        settings.prefix.tokens_of(key.context_tokens)
    }
}

/// The prefill rows, then any short row, then the grid.
pub(super) fn cells(
    matrix: &Matrix,
    settings: &CellSettings,
    limits: &Limits,
) -> Result<Vec<Cell>, Error> {
    let output = max_tokens(settings, limits);
    let is_usual_grid = settings.contexts.is_empty();
    let contexts = if is_usual_grid {
        usual_contexts(limits, output)?
    } else {
        grid::resolve(&settings.contexts, limits, output)?
    };
    let prefills = match &matrix.prefill {
        PrefillRows::None => Vec::new(),
        // They measure the first token.
        _ if limits.has_whole_replies => Vec::new(),
        PrefillRows::At(asked) => grid::resolve(asked, limits, output)?,
        PrefillRows::Usual if is_usual_grid => {
            grid::sorted(contexts.iter().copied().chain(limits.context))
        }
        PrefillRows::Usual => contexts.clone(),
    };
    let levels = grid::levels(&matrix.concurrency, settings, limits)?;
    grid::require_few(prefills.len() + contexts.len() * levels.len(), settings)?;

    let cell = |load, context, output| {
        let key = CellKey::new(load, context, output);
        key.listed(fit(&key, settings, limits))
    };
    let mut decodes = Vec::new();
    for context in &contexts {
        grid::require_new_prompts(*context, settings)?;
        for level in &levels {
            decodes.push(cell(Load::Streams(*level), *context, output));
        }
    }

    let mut once: Vec<_> = prefills
        .iter()
        .map(|context| cell(Load::Prefill, *context, limits.least_output.max(1)))
        .collect();
    if is_usual_grid && contexts[0] > SHORT_ROW {
        for level in levels {
            let fits_a_row = decodes
                .iter()
                .any(|cell| cell.streams() == level && cell.status == Status::NotRun);
            if !fits_a_row {
                once.push(cell(Load::Streams(level), SHORT_ROW, output.min(SHORT_ROW)));
            }
        }
    }
    once.extend(decodes);
    Ok(grid::repeated(&once, settings))
}

/// Doubling, up to the longest that leaves room for the output.
fn usual_contexts(limits: &Limits, output: u32) -> Result<Vec<u32>, Error> {
    let Some(limit) = limits.context else {
        return Ok(BLIND_CONTEXTS.into());
    };
    let last = grid::longest_context(limits, output)?;
    let power_of_two: u32 = 1 << (limit / 8).max(1).ilog2();
    let mut context = power_of_two.clamp(SHORTEST_FIRST_CONTEXT, LONGEST_FIRST_CONTEXT);
    let mut contexts = Vec::new();
    while context < last {
        contexts.push(context);
        context = context.saturating_mul(2);
    }
    contexts.push(last);
    Ok(contexts)
}

fn fit(key: &CellKey, settings: &CellSettings, limits: &Limits) -> Fit {
    let context = key.context_tokens;
    let output = key.max_tokens;
    let (length, sum) = if key.load == Load::Prefill {
        (context, String::new())
    } else {
        (
            context + output,
            format!("{} + {} = ", grouped(context), grouped(output)),
        )
    };
    if let Some(limit) = limits.context
        && length > limit
    {
        return Fit::OverContext(format!(
            "Needs {sum}{} tokens, and the model takes {}.",
            grouped(length),
            grouped(limit)
        ));
    }

    let prompt = prompt_tokens(key, limits);
    let shared = shared_tokens(key, settings);
    let replicas = limits.capacities.len();
    for (replica, capacity) in limits.capacities.iter().enumerate() {
        let Some(capacity) = capacity else { continue };
        let streams = share(key.load.streams(), replica, replicas);
        let need = u64::from(shared) + u64::from(streams) * u64::from(prompt - shared + output);
        if streams > 0 && need > capacity.tokens {
            let common = if shared > 0 {
                format!("{} shared + ", grouped(shared))
            } else {
                String::new()
            };
            let holder = if replicas > 1 {
                format!("replica {}", replica + 1)
            } else {
                "the server".into()
            };
            return Fit::OverCapacity(format!(
                "Needs {common}{streams} x ({} + {}) = {} tokens of KV cache, and {holder} has {}.",
                grouped(prompt - shared),
                grouped(output),
                grouped(need),
                grouped(capacity.tokens)
            ));
        }
    }

    if prompt < context {
        return Fit::Shortened(format!(
            "The prompt is cut to {} tokens, to fit the model's limit with its output.",
            grouped(prompt)
        ));
    }
    Fit::Whole
}

/// Where the capacity is unknown or only bounded, a row ends at its first cell that the server
/// can't hold. `cells` begins with the one that has just run.
pub(super) fn end_row_if_full(cells: &mut [Cell], limits: &Limits) {
    let [last, later @ ..] = cells else { return };
    let was_refused = last
        .failures
        .iter()
        .any(|failure| failure.cause() == Cause::Refused);
    let was_preempted = last
        .server
        .as_ref()
        .is_some_and(|server| server.preemptions > Some(0.0));
    let is_full = limits.capacities.iter().any(|capacity| match capacity {
        Some(capacity) => capacity.is_upper_bound && (was_refused || was_preempted),
        None => was_refused || last.has_fault(CheckId::Queue),
    });
    if !is_full || last.phase != Phase::Decode {
        return;
    }
    for cell in later {
        let is_in_row = cell.phase == last.phase
            && cell.context_tokens == last.context_tokens
            && cell.repeat == last.repeat;
        if is_in_row && cell.status == Status::NotRun {
            cell.status = Status::OverCapacity;
            cell.notes.add(Topic::OverCapacity, format!(
                "The KV capacity isn't known, and the server couldn't hold {}. --kv-capacity none \
                 runs the cell anyway.",
                last.label()
            ));
        }
    }
}

/// Once a cell shows that the server runs only so many requests, more streams would only queue, at this
/// context and at any longer one. `cells` begins with the one that has just run.
pub(super) fn end_levels_past_the_slots(cells: &mut [Cell]) {
    let [last, later @ ..] = cells else { return };
    let running = last.server.as_ref().and_then(|server| server.running);
    let lacks_slots =
        running.is_none_or(|running| running < MOST_RUNNING_SHARE * f64::from(last.streams()));
    if last.phase != Phase::Decode
        || !last.has_fault(CheckId::Queue)
        || !lacks_slots
        || last.has_changed_workers()
    {
        return;
    }
    for cell in later {
        let is_heavier =
            cell.streams() > last.streams() && cell.context_tokens >= last.context_tokens;
        if is_heavier && cell.status == Status::NotRun {
            cell.status = Status::OverCapacity;
            cell.notes.add(
                Topic::OverCapacity,
                format!("The server already kept a queue at {}. Name the level in --concurrency to run it anyway.", last.label()),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use tokenswarm_common::protocol::Capacity;

    use super::*;
    use crate::settings::Context;

    fn limits(context: Option<u32>, capacities: &[u64]) -> Limits {
        let capacity = |tokens: &u64| {
            Some(Capacity {
                tokens: *tokens,
                ..Capacity::default()
            })
        };
        Limits {
            least_output: 1,
            context,
            capacities: capacities.iter().map(capacity).collect(),
            running: Some(2),
            ..Limits::default()
        }
    }

    #[test]
    fn a_small_model_gets_a_small_matrix() {
        let cells = cells(
            &Matrix::default(),
            &CellSettings::default(),
            &limits(Some(2048), &[8192]),
        )
        .unwrap();
        let labels: Vec<_> = cells.iter().map(Cell::label).collect();
        let expected = "prefill 256, prefill 512, prefill 768, prefill 2K, 256 x 1, 256 x 2, 512 \
                        x 1, 512 x 2, 768 x 1, 768 x 2";
        assert_eq!(labels.join(", "), expected);
    }

    #[test]
    fn each_replicas_share_is_held_against_its_own_capacity() {
        let matrix = Matrix {
            prefill: PrefillRows::None,
            concurrency: vec![5, 6],
        };
        let settings = CellSettings {
            contexts: vec![Context::Tokens(900)],
            max_tokens: Some(100),
            ..CellSettings::default()
        };
        let cells = cells(&matrix, &settings, &limits(None, &[9000, 2000])).unwrap();
        let statuses: Vec<_> = cells.iter().map(|cell| cell.status).collect();
        assert_eq!(statuses, [Status::NotRun, Status::OverCapacity]);
    }
}
