//! How long cells will take, from guesses at first and then from the cells that have run.

use std::time::Duration;

use tokenswarm_common::result::{Cell, Phase, Status};

use crate::settings::{Length, Matrix};

/// A prefill row takes further samples until this time is up, to at most `PREFILL_SAMPLES`.
pub(crate) const PREFILL_BUDGET: Duration = Duration::from_secs(3);
pub(crate) const PREFILL_SAMPLES: u64 = 5;

/// Seconds to prefill a prompt, scaled from the nearest row that has run, or else from a large GPU with an 8B model.
pub(crate) fn prefill_s(cells: &[Cell], tokens: u32) -> f64 {
    let typical = |tokens: u32| f64::from(tokens) * (3e-5 + f64::from(tokens) * 8e-10);
    let rows = cells
        .iter()
        .filter(|cell| cell.phase == Phase::Prefill)
        .filter_map(|cell| Some((cell.context_tokens, cell.ttft_ms.as_ref()?.p50)));
    let nearest = rows.min_by_key(|(context, _)| context.abs_diff(tokens));
    typical(tokens) * nearest.map_or(1.0, |(context, millis)| millis / 1000.0 / typical(context))
}

/// The time for all cells that are yet to run, and for the probes that a search usually has left.
pub(crate) fn time_left(matrix: &Matrix, cells: &[Cell], replay: Duration) -> Duration {
    let latest = |figure: fn(&Cell) -> Option<f64>| {
        cells
            .iter()
            .rev()
            .filter(|cell| cell.phase != Phase::Prefill)
            .find_map(figure)
    };
    let token_s = latest(|cell| Some(1.0 / cell.request_tokens_per_s?)).unwrap_or(0.015);
    let mut seconds = 0.0;
    let mut primed = (0, 0);
    for cell in cells.iter().filter(|cell| {
        cell.phase == Phase::Prefill
            || !matches!(cell.status, Status::OverCapacity | Status::OverContext)
    }) {
        let (context, streams) = (cell.context_tokens, cell.streams());
        // A row's earlier cells have left their prompts in the cache.
        let cached = if primed.0 == context && !matrix.is_cold {
            primed.1
        } else {
            0
        };
        primed = if cell.phase == Phase::Decode {
            (context, streams)
        } else {
            (0, 0)
        };
        if cell.status != Status::NotRun {
            continue;
        }
        let whole = prefill_s(cells, context);
        let common = prefill_s(cells, matrix.prefix.tokens_of(context));
        let priming = if cached == 0 { common } else { 0.0 }
            + f64::from(streams.saturating_sub(cached)) * (whole - common).max(0.0);
        let lifetime = whole + f64::from(cell.max_tokens) * token_s;
        seconds += 0.5
            + match (cell.phase, crate::search::length(matrix, cell, cells)) {
                (Phase::Replay, _) => replay.as_secs_f64() + lifetime,
                (Phase::Rate, Length::Requests(count)) => {
                    count as f64 / cell.rate_per_s.unwrap_or(1.0) + lifetime
                }
                (Phase::Rate, Length::Timed { duration, warmup }) => {
                    let window = duration.as_secs_f64().max(if matrix.stretches {
                        3.0 * lifetime
                    } else {
                        0.0
                    });
                    warmup.map_or(2.0 + 2.0 * lifetime, |fixed| fixed.as_secs_f64())
                        + window
                        + lifetime
                }
                (Phase::Prefill, _) => {
                    whole
                        * (PREFILL_BUDGET.as_secs_f64() / whole)
                            .ceil()
                            .min(PREFILL_SAMPLES as f64)
                }
                (Phase::Decode, Length::Timed { duration, warmup }) => {
                    priming
                        + duration.as_secs_f64()
                        + warmup
                            .map(|fixed| fixed.as_secs_f64())
                            .or(latest(|cell| cell.warmup_s))
                            .unwrap_or(3.0)
                }
                (Phase::Decode, Length::Requests(count)) => {
                    let rounds = count.div_ceil(streams.into()) as f64;
                    priming * if matrix.is_cold { rounds } else { 1.0 }
                        + rounds * f64::from(cell.max_tokens) * token_s
                }
            };
    }
    let is_narrowing = matrix.search.is_some() && cells.iter().all(|cell| !cell.confirms);
    Duration::try_from_secs_f64(
        seconds
            * if is_narrowing {
                9usize.saturating_sub(cells.len()).max(2) as f64
            } else {
                1.0
            },
    )
    .unwrap_or_default()
}
