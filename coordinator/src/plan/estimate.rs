//! How long cells will take, from guesses at first and then from the cells that have run.

use tokenswarm_common::result::{CacheMode, Cell, Phase, Status};

use super::cell_key::Load;
use super::cell_plan::{CellPlan, End, Timed, Workload};
use crate::settings::CellSettings;

/// Until a cell has run, the server is taken for a large GPU with an 8B model.
const PREFILL_S_A_TOKEN: f64 = 3e-5;
const PREFILL_S_A_TOKEN_SQUARED: f64 = 8e-10;
const DECODE_S_A_TOKEN: f64 = 0.015;
/// A closed loop's warm-up, until one has shown its own.
const WARMUP_S: f64 = 3.0;
/// An open loop warms up for about this many lifetimes, and these seconds.
const OPEN_WARMUP_LIFETIMES: f64 = 2.0;
const OPEN_WARMUP_S: f64 = 2.0;
/// For a cell's start and end.
const OVERHEAD_S: f64 = 0.5;

/// Seconds to prefill a prompt, scaled from the nearest prefill row that has run.
pub(super) fn prefill_s(cells: &[Cell], tokens: u32) -> f64 {
    let typical = |tokens: u32| {
        f64::from(tokens) * (PREFILL_S_A_TOKEN + f64::from(tokens) * PREFILL_S_A_TOKEN_SQUARED)
    };
    let rows = cells
        .iter()
        .filter(|cell| cell.phase == Phase::Prefill)
        .filter_map(|cell| Some((cell.context_tokens, cell.ttft_ms.as_ref()?.p50)));
    match rows.min_by_key(|(context, _)| context.abs_diff(tokens)) {
        Some((context, ttft_ms)) => typical(tokens) * (ttft_ms / 1000.0 / typical(context)),
        None => typical(tokens),
    }
}

/// Adds up the time of cells, which it is given in their order.
pub(super) struct Estimate<'a> {
    settings: &'a CellSettings,
    cells: &'a [Cell],
    token_s: f64,
    warmup_s: f64,
    /// The decode cell before this one, whose prompts are still in the cache.
    previous: Option<&'a Cell>,
    seconds: f64,
}

impl<'a> Estimate<'a> {
    pub(super) fn new(settings: &'a CellSettings, cells: &'a [Cell]) -> Self {
        let latest_first = || {
            cells
                .iter()
                .rev()
                .filter(|cell| cell.phase != Phase::Prefill)
        };
        let speed = latest_first().find_map(|cell| cell.request_tokens_per_s);
        Self {
            settings,
            cells,
            token_s: speed.map_or(DECODE_S_A_TOKEN, |speed| 1.0 / speed),
            warmup_s: latest_first()
                .find_map(|cell| cell.warmup_s)
                .unwrap_or(WARMUP_S),
            previous: None,
            seconds: 0.0,
        }
    }

    pub(super) fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Moves on past a cell, whether or not it was added.
    pub(super) fn pass(&mut self, cell: &'a Cell) {
        let is_skipped = matches!(cell.status, Status::OverCapacity | Status::OverContext);
        if cell.phase == Phase::Prefill || !is_skipped {
            self.previous = (cell.phase == Phase::Decode).then_some(cell);
        }
    }

    pub(super) fn add(&mut self, plan: &CellPlan) {
        let decode_s = f64::from(plan.max_tokens) * self.token_s;
        let lifetime_s = plan.prefill_s + decode_s;
        let seconds = match (plan.load, plan.end) {
            (_, End::Samples { most, budget }) => {
                plan.prefill_s
                    * (budget.as_secs_f64() / plan.prefill_s)
                        .ceil()
                        .min(most as f64)
            }
            (Load::Replay { .. }, _) => replay_s(&plan.workload) + lifetime_s,
            (Load::Rate(rate), End::Requests(count)) => count as f64 / rate + lifetime_s,
            (Load::Rate(_), End::After(timed)) => open_loop_s(timed, lifetime_s),
            (Load::Streams(_) | Load::Prefill, End::After(timed)) => {
                let warmup_s = timed
                    .warmup
                    .map_or(self.warmup_s, |warmup| warmup.as_secs_f64());
                self.priming_s(plan) + timed.duration.as_secs_f64() + warmup_s
            }
            (Load::Streams(_) | Load::Prefill, End::Requests(count)) => {
                let rounds = count.div_ceil(plan.load.streams().into()) as f64;
                let prefills = if self.settings.cache == CacheMode::Cold {
                    rounds
                } else {
                    1.0
                };
                self.priming_s(plan) * prefills + rounds * decode_s
            }
        };
        self.seconds += OVERHEAD_S + seconds;
    }

    /// To prefill each stream's prompt once, but for what the row's earlier cells have left in the
    /// cache.
    fn priming_s(&self, plan: &CellPlan) -> f64 {
        let cached_streams = match self.previous {
            Some(previous)
                if self.settings.cache == CacheMode::Warm
                    && previous.context_tokens == plan.context_tokens =>
            {
                previous.streams()
            }
            _ => 0,
        };
        let shared_s = prefill_s(
            self.cells,
            self.settings.prefix.tokens_of(plan.context_tokens),
        );
        let own_s = (plan.prefill_s - shared_s).max(0.0);
        let new_streams = plan.load.streams().saturating_sub(cached_streams);
        let once_s = if cached_streams == 0 { shared_s } else { 0.0 };
        once_s + f64::from(new_streams) * own_s
    }
}

fn replay_s(workload: &Workload) -> f64 {
    match workload {
        Workload::Rows(rows) => rows.span.as_secs_f64(),
        Workload::Fixed { .. } | Workload::Mix { .. } => 0.0,
    }
}

/// The warm-up, the window, and the last request's life after it.
fn open_loop_s(timed: Timed, lifetime_s: f64) -> f64 {
    let warmup_s = timed.warmup.map_or(
        OPEN_WARMUP_S + OPEN_WARMUP_LIFETIMES * lifetime_s,
        |warmup| warmup.as_secs_f64(),
    );
    let mut window_s = timed.duration.as_secs_f64();
    if timed.may_stretch {
        window_s = window_s.max(Timed::LEAST_LIFETIMES as f64 * lifetime_s);
    }
    warmup_s + window_s + lifetime_s
}
