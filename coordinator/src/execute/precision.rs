//! When a window's throughput is known as well as `--precision` asks.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_common::metric::Metric;
use tokenswarm_common::protocol::Window;
use tokenswarm_common::tally::{self, AFTER_WINDOW, Interval};
use tokenswarm_stats::{Z_95, ratio_margin};

use super::forecast::{Forecast, LOOKS_FACTOR, Second, Streams};
use super::warmup::{SoFar, WindowRule};
use crate::plan::{CellPlan, Regime, Shown};
use crate::settings::Length;
use crate::target::ServerFacts;

/// The order to stop takes one more, and a window of five is the shortest whose steadiness can be
/// checked.
const LEAST_SECONDS: usize = 4;
/// With more tokens a chunk in a stream that doesn't count them, the count is an estimate.
const SINGLE_TOKEN_CHUNKS: f64 = 1.02;

#[derive(Clone)]
pub(super) struct Precision {
    share: f64,
    shown: Shown,
    watched: Watched,
    /// By second.
    chunks: BTreeMap<u32, Chunks>,
}

#[derive(Clone, Copy)]
enum Watched {
    Warm(Streams),
    /// With the variance of the work that one request brings, over the square of its mean.
    SteadyState {
        variation: f64,
    },
}

/// The measured chunks of one second.
#[derive(Clone, Copy, Default)]
struct Chunks {
    count: u64,
    tokens: u64,
    gaps: u64,
    gaps_us: u64,
}

impl Precision {
    /// None if the cell must run for its whole window.
    pub(super) fn of(plan: &CellPlan, server: &ServerFacts) -> Option<Self> {
        let share = plan.rules.precision?;
        let is_estimated = server
            .density
            .is_some_and(|density| density.tokens > SINGLE_TOKEN_CHUNKS);
        // Each prompt has its own acceptance rate, and a session outlasts the window.
        if server.speculates
            || is_estimated
            || matches!(plan.regime(), Regime::Sessions | Regime::Prefill)
        {
            return None;
        }
        let watched = if plan.regime().is_steady() {
            Watched::SteadyState {
                variation: plan.means.turns()
                    * (plan.arrival_variation()
                        + plan.means.output_variation()
                        + plan.means.prompt_variation()),
            }
        } else if server.forces_length && !plan.rules.respects_eos {
            Watched::Warm(Streams {
                count: plan.load.streams(),
                prompt_tokens: plan.prompt_tokens.into(),
                reply_tokens: plan.max_tokens.into(),
                neighbour: plan.neighbour,
                least_deviation: plan.shown.second_deviation.unwrap_or(0.0),
            })
        } else {
            return None;
        };
        Some(Self {
            share,
            shown: plan.shown,
            watched,
            chunks: BTreeMap::new(),
        })
    }

    pub(super) fn add(&mut self, interval: &Interval) {
        let chunks = self.chunks.entry(interval.index).or_default();
        for series in interval.series.values() {
            let seconds = series
                .seconds
                .range(..AFTER_WINDOW)
                .map(|(_, second)| second);
            chunks.tokens += seconds
                .map(|second: &tally::Second| second.tokens + second.uncounted_chunks)
                .sum::<u64>();
            chunks.count += series.counts.map_or(0, |counts| counts.chunks);
            if let Some(gaps) = series.histograms.get(&Metric::ChunkGap.code()) {
                chunks.gaps += gaps.counts.iter().sum::<u64>();
                chunks.gaps_us += gaps.sum;
            }
        }
    }

    /// `window` is the whole one.
    pub(super) fn is_reached(&self, rule: WindowRule, window: Window, so_far: &SoFar) -> bool {
        // Only a window of the usual length shows a server's habits, such as a pause now and then.
        let elapsed = Duration::from_secs(so_far.seconds.saturating_sub(window.start_s).into());
        if self.shown.second_deviation.is_none() && elapsed < Length::USUAL_DURATION {
            return false;
        }
        let margin = match self.watched {
            Watched::Warm(_) => self
                .forecast(window, so_far, so_far.seconds)
                .map(|forecast| forecast.margin),
            Watched::SteadyState { variation } => {
                steady_state_margin(variation, rule, window, so_far)
            }
        };
        margin.is_some_and(|margin| margin.hypot(self.shown.wander) <= self.share)
    }

    /// Of the whole window, from its seconds before `end_s`. None unless every stream of a warm
    /// cell has been decoding all the while.
    pub(super) fn forecast(&self, window: Window, so_far: &SoFar, end_s: u32) -> Option<Forecast> {
        let Watched::Warm(streams) = self.watched else {
            return None;
        };
        if so_far.served < streams.count || so_far.ended.values().any(|ended| ended.failed > 0) {
            return None;
        }
        let a_stream = |tokens: u64| tokens as f64 / f64::from(streams.count);
        let mut had = a_stream(
            so_far
                .units
                .range(..window.start_s)
                .map(|(_, tokens)| tokens)
                .sum(),
        );
        let mut seconds = Vec::new();
        for at in window.start_s..end_s {
            let chunks = self
                .chunks
                .get(&at)
                .filter(|chunks| chunks.gaps > 0 && chunks.tokens > 0)?;
            let gap_s = chunks.gaps_us as f64 / 1e6 / chunks.gaps as f64;
            let from = had;
            had += a_stream(chunks.tokens);
            seconds.push(Second {
                from,
                to: had,
                token_s: gap_s * chunks.count as f64 / chunks.tokens as f64,
            });
        }
        if seconds.len() < LEAST_SECONDS {
            return None;
        }
        streams.forecast(&seconds, end_s.into(), window.length?.as_secs_f64())
    }
}

/// None before the window is as long as a default one, which its percentiles need.
fn steady_state_margin(
    variation: f64,
    rule: WindowRule,
    window: Window,
    so_far: &SoFar,
) -> Option<f64> {
    let seconds = window.start_s..so_far.seconds;
    if (seconds.len() as f64) < rule.least_window_s(so_far)? {
        return None;
    }
    let tokens = seconds.clone().map(|at| {
        (
            so_far.units.get(&at).map_or(0.0, |tokens| *tokens as f64),
            1.0,
        )
    });
    let of_batches = ratio_margin(&Vec::from_iter(tokens))?;
    let requests = so_far
        .ended
        .range(seconds)
        .map(|(_, ended)| ended.completed)
        .sum::<u64>() as f64;
    let sampling_error = Z_95 * (variation / requests).sqrt() + 1.0 / requests;
    Some(sampling_error.max(LOOKS_FACTOR * of_batches))
}
