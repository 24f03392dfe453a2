//! One figure in two results, with the noise of both.

use std::f64::consts::SQRT_2;

use serde::Serialize;
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Cell, LimitRange, Range, Run};
use tokenswarm_stats::{Estimate, Ratio};

use super::noise::Estimator;

/// The answer of a search without a range is known to its last step, and to its arrivals' chance.
const SEARCH_NOISE: f64 = 0.035;
/// An interval that holds no change and is no wider than this on either side means "same".
const SAME: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Better,
    Worse,
    Same,
    Inconclusive,
}

impl Direction {
    /// It is beyond the noise.
    pub fn is_a_change(self) -> bool {
        matches!(self, Self::Better | Self::Worse)
    }

    pub const ALL: [Self; 4] = [Self::Better, Self::Worse, Self::Same, Self::Inconclusive];
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub metric: Measure,
    pub base: f64,
    pub new: f64,
    /// As a share of the base.
    pub change: f64,
    pub change_ci95: Range,
    pub verdict: Direction,
}

impl Change {
    /// Each side is a cell's repeats.
    pub(crate) fn of(estimator: Estimator, base: &[&Cell], new: &[&Cell]) -> Option<Self> {
        // One wild repeat widens the interval, but can't undo a change that every repeat shows.
        let before = estimator.reach(base);
        let after = estimator.reach(new);
        let are_apart = after.high < before.low || before.high < after.low;
        let shows_in_every_repeat = base.len() > 1 && new.len() > 1 && are_apart;
        Self::between(
            estimator.measure(),
            estimator.over(base)?,
            estimator.over(new)?,
            shows_in_every_repeat,
        )
    }

    /// Of two searches, only the loads that they found are compared, as "throughput".
    pub(crate) fn of_answers(base: &Run, new: &Run) -> Option<Self> {
        let estimate = |run: &Run| {
            let cell = run.confirming_cell()?;
            let value = cell.load();
            // The true limit may lie anywhere in the range, of which the answer is the low end.
            let noise = match run.search.as_ref()?.range {
                Some(LimitRange {
                    low,
                    high: Some(high),
                }) => (high / low).ln() / SQRT_2,
                _ => cell.sampling_factor(&run.workload) - 1.0,
            };
            Some(Estimate {
                value,
                margin: value * noise.max(SEARCH_NOISE),
            })
        };
        Self::between(Measure::THROUGHPUT, estimate(base)?, estimate(new)?, false)
    }

    fn between(
        measure: Measure,
        base: Estimate,
        new: Estimate,
        shows_in_every_repeat: bool,
    ) -> Option<Self> {
        let ratio = Ratio::of(new, base)?;
        let is_real = shows_in_every_repeat || ratio.is_significant();
        let is_for_the_better = (ratio.value < 1.0) == measure.is_better_lower();
        let verdict = if is_real && is_for_the_better {
            Direction::Better
        } else if is_real {
            Direction::Worse
        } else if ratio.log_margin <= SAME {
            Direction::Same
        } else {
            Direction::Inconclusive
        };
        Some(Self {
            metric: measure,
            base: base.value,
            new: new.value,
            change: ratio.value - 1.0,
            change_ci95: Range {
                low: ratio.interval().low - 1.0,
                high: ratio.interval().high - 1.0,
            },
            verdict,
        })
    }
}
