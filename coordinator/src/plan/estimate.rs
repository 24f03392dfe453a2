//! How long cells will take, from guesses at first and then from the cells that have run.

use std::time::Duration;

use tokenswarm_common::check::CheckId;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{CacheMode, Cell, Phase, Statistic, Status};

use super::cell_key::Load;
use super::cell_plan::{CellPlan, End, PREFILL_BUDGET, Timed, Workload};
use super::means::Pace;
use super::sizing::Sizing;
use crate::plan::Regime;
use crate::settings::{CellSettings, Length};

/// Until a cell has run, the server is taken for a large GPU with an 8B model.
const PREFILL_S_A_TOKEN: f64 = 3e-5;
const PREFILL_S_A_TOKEN_SQUARED: f64 = 8e-10;
pub(super) const DECODE_S_A_TOKEN: f64 = 0.015;
/// A closed loop's warm-up, until one has shown its own.
const WARMUP_S: f64 = 3.0;
/// From a steady-state load's being steady until its window opens.
const NOTICE_S: f64 = 2.0;
/// An open loop goes on for about this many lifetimes after its window, until the longest request
/// has ended.
const DRAIN_LIFETIMES: f64 = 1.3;
/// Of an agent's prompt, about this much isn't cached.
const SESSIONS_NEW_SHARE: f64 = 0.1;
/// A warm cell that `--precision` ends.
const PRECISE_WINDOW_S: f64 = 7.0;
/// For a cell's start and end.
const OVERHEAD_S: f64 = 0.5;

fn typical_prefill_s(tokens: u32) -> f64 {
    f64::from(tokens) * (PREFILL_S_A_TOKEN + f64::from(tokens) * PREFILL_S_A_TOKEN_SQUARED)
}

/// The prefill rows that have run, as tokens and seconds, the nearest first.
fn nearest_rows(cells: &[Cell], tokens: u32) -> Vec<(u32, f64)> {
    let mut rows: Vec<_> = cells
        .iter()
        .filter(|cell| cell.phase == Phase::Prefill)
        .filter_map(|cell| {
            Some((
                cell.context_tokens,
                cell.raw_time(Metric::Ttft, Statistic::P50)? / 1000.0,
            ))
        })
        .collect();
    rows.sort_by_key(|(context, _)| (context.abs_diff(tokens), *context));
    rows.dedup_by_key(|(context, _)| *context);
    rows
}

/// Seconds to prefill a prompt, given those for another length.
pub(crate) fn scaled_prefill_s(tokens: u32, (known_tokens, known_s): (u32, f64)) -> f64 {
    typical_prefill_s(tokens) * known_s / typical_prefill_s(known_tokens)
}

/// Seconds to prefill a prompt, scaled from the nearest prefill row that has run.
pub(super) fn prefill_s(cells: &[Cell], tokens: u32) -> f64 {
    match nearest_rows(cells, tokens).first() {
        Some(row) => scaled_prefill_s(tokens, *row),
        None => typical_prefill_s(tokens),
    }
}

/// A prefill's time by the two nearest rows. Between them, a token's time rises in a straight line.
pub(super) fn by_neighbours(cells: &[Cell], tokens: u32) -> Option<f64> {
    match nearest_rows(cells, tokens)[..] {
        [] => None,
        [row] => Some(scaled_prefill_s(tokens, row)),
        [(near, near_s), (far, far_s), ..] => {
            let [tokens, near, far] = [tokens, near, far].map(f64::from);
            let slope = ((near_s / near - far_s / far) / (near - far)).max(0.0);
            Some(tokens * (near_s / near + slope * (tokens - near)))
        }
    }
}

/// As a cell showed it. A backlog's waits are no part of it.
pub(super) fn pace_of(cell: &Cell) -> Option<Pace> {
    // A whole reply is all waiting.
    let statistic = if cell.has_fault(CheckId::Backlog) {
        Statistic::Min
    } else {
        Statistic::Mean
    };
    let wait_ms = cell
        .raw_time(Metric::Ttft, statistic)
        .or(cell.raw_time(Metric::Latency, statistic))?;
    let tpot_ms = cell.raw_time(Metric::Tpot, Statistic::Mean).unwrap_or(0.0);
    let sent_share = match cell.output_tokens_mean {
        Some(tokens) if !cell.has_passed(CheckId::OutputSize) => {
            (tokens / f64::from(cell.max_tokens)).min(1.0)
        }
        _ => 1.0,
    };
    Some(Pace {
        token_s: sent_share * tpot_ms / 1000.0,
        wait_s: wait_ms / 1000.0,
    })
}

/// Before any cell has run. `token_time` is of the first request that the server was sent.
pub(crate) fn guessed_pace(plan: &CellPlan, token_time: Option<Duration>) -> Pace {
    Pace {
        token_s: token_time.map_or(DECODE_S_A_TOKEN, |time| time.as_secs_f64()),
        wait_s: usual_prefill_s(plan),
    }
}

/// Of one request, in a load that has settled.
fn usual_prefill_s(plan: &CellPlan) -> f64 {
    if plan.workload.plays().is_some() {
        SESSIONS_NEW_SHARE * plan.prefill_s
    } else {
        plan.prefill_s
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
    /// A warm window has shown the server's habits, so later ones may end early.
    has_whole_window: bool,
    seconds: f64,
}

impl<'a> Estimate<'a> {
    pub(super) fn new(
        settings: &'a CellSettings,
        cells: &'a [Cell],
        token_time: Option<Duration>,
    ) -> Self {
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
            token_s: speed
                .map(|speed| 1.0 / speed)
                .or(token_time.map(|time| time.as_secs_f64()))
                .unwrap_or(DECODE_S_A_TOKEN),
            warmup_s: latest_first()
                .find_map(|cell| cell.warmup_s)
                .unwrap_or(WARMUP_S),
            previous: None,
            has_whole_window: latest_first().any(|cell| cell.measured_s.is_some()),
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
            (Load::Stages { .. }, _) => plan.rules.stages.length().as_secs_f64() + lifetime_s,
            (Load::Rate(rate), End::Requests(count)) => count as f64 / rate + lifetime_s,
            (Load::Rate(_), End::After(timed)) => self.steady_state_s(plan, timed),
            (Load::Streams(_), End::After(timed)) if plan.regime().is_steady() => {
                self.steady_state_s(plan, timed)
            }
            (Load::Streams(_) | Load::Prefill, End::After(timed)) => {
                let warmup_s = timed
                    .warmup
                    .map_or(self.warmup_s, |warmup| warmup.as_secs_f64());
                let mut window_s = timed.duration.as_secs_f64();
                if plan.rules.precision.is_some() {
                    let is_first = !std::mem::replace(&mut self.has_whole_window, true);
                    window_s = window_s.min(if is_first {
                        Length::USUAL_DURATION.as_secs_f64()
                    } else {
                        PRECISE_WINDOW_S
                    });
                }
                self.priming_s(plan) + window_s + warmup_s
            }
            (Load::Streams(streams), End::Requests(count))
                if let Some(plays) = plan.workload.plays() =>
            {
                let pace = Pace {
                    token_s: self.token_s,
                    wait_s: usual_prefill_s(plan),
                };
                count.div_ceil(streams.into()) as f64 * plays.steps * plan.means.cycle_s(pace)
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

    /// The warm-up, the window, and an open loop's last request after it.
    fn steady_state_s(&self, plan: &CellPlan, timed: Timed) -> f64 {
        let sizing = Sizing::of(plan);
        // Streams also stand still for each other's prefill. A speed that was measured holds that
        // already.
        let has_run = self
            .cells
            .iter()
            .any(|cell| cell.request_tokens_per_s.is_some());
        let prefills = if has_run || plan.load.is_open() || plan.regime() == Regime::Sessions {
            1.0
        } else {
            (1.0 + f64::from(plan.load.streams())) / 2.0
        };
        let guessed = Pace {
            token_s: self.token_s,
            wait_s: prefills * usual_prefill_s(plan),
        };
        let is_alike = |cell: &&Cell| cell.workload.is_some() && cell.kept_up();
        let shown = self.cells.iter().rev().filter(is_alike).find_map(|cell| {
            let pace = pace_of(cell)?;
            Some(Pace {
                wait_s: pace.wait_s * f64::from(plan.context_tokens)
                    / f64::from(cell.context_tokens.max(1)),
                ..pace
            })
        });
        let pace = shown.unwrap_or(guessed);
        let (ramp_s, drain_s) = if plan.load.is_open() {
            (
                0.0,
                DRAIN_LIFETIMES * plan.means.lifetime_s(pace) / plan.means.turns(),
            )
        } else {
            (self.priming_s(plan), 0.0)
        };
        let warmup_s = match timed.warmup {
            Some(warmup) => warmup.as_secs_f64(),
            None => ramp_s + sizing.warmup_s(pace) + NOTICE_S,
        };
        let mut window_s = timed.duration.as_secs_f64();
        if timed.may_stretch {
            window_s = window_s.max(sizing.window_s(pace));
        }
        warmup_s + window_s + drain_s
    }

    fn is_primed_by_its_row(&self, plan: &CellPlan) -> bool {
        let has_a_row = self
            .cells
            .iter()
            .any(|cell| cell.phase == Phase::Prefill && cell.context_tokens == plan.context_tokens);
        has_a_row
            && plan.workload.is_warm()
            && plan.workload.shared_tokens() == 0
            && plan.prefill_s >= PREFILL_BUDGET.as_secs_f64()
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
            _ if self.is_primed_by_its_row(plan) => 1,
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
        Workload::Fixed { .. } | Workload::Mix { .. } | Workload::Sessions(_) => 0.0,
    }
}
