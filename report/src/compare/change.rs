//! One figure in two results, with the noise of both.

use std::f64::consts::SQRT_2;

use serde::Serialize;
use tokenswarm_common::result::{Cell, LimitRange, Range, Run};

use super::measure::{Estimate, Measure};

/// The answer of a search without a range is known to its last step, and to its arrivals' chance.
const SEARCH_NOISE: f64 = 0.035;
/// An interval that holds no change and is no wider than this on either side means "same".
const SAME: f64 = 0.05;
/// Keeps the ends of an interval finite.
const WIDEST_LOG_MARGIN: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Better,
    Worse,
    Same,
    Inconclusive,
}

impl Verdict {
    /// It is beyond the noise.
    pub(super) fn is_a_change(self) -> bool {
        matches!(self, Self::Better | Self::Worse)
    }

    pub(super) const ALL: [Self; 4] = [Self::Better, Self::Worse, Self::Same, Self::Inconclusive];

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Same => "same",
            Self::Inconclusive => "inconclusive",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Change {
    pub(super) metric: String,
    pub(super) base: f64,
    pub(super) new: f64,
    /// As a share of the base.
    pub(super) change: f64,
    pub(super) change_ci95: Range,
    pub(super) verdict: Verdict,
}

impl Change {
    /// Each side is a cell's repeats.
    pub(super) fn of(measure: Measure, base: &[&Cell], new: &[&Cell]) -> Option<Self> {
        // One wild repeat widens the interval, but can't undo a change that every repeat shows.
        let before = measure.reach(base);
        let after = measure.reach(new);
        let are_apart = after.high < before.low || before.high < after.low;
        let shows_in_every_repeat = base.len() > 1 && new.len() > 1 && are_apart;
        Self::between(
            measure,
            measure.over(base)?,
            measure.over(new)?,
            shows_in_every_repeat,
        )
    }

    /// Of two searches, only the loads that they found are compared, as "throughput".
    pub(super) fn of_answers(base: &Run, new: &Run) -> Option<Self> {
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
        if base.value <= 0.0 {
            return None;
        }
        // The interval is one of the ratio's logarithm, so it is the same whichever result is the
        // base.
        let ratio = new.value / base.value;
        let new_noise = if new.value > 0.0 {
            new.margin / new.value
        } else {
            0.0
        };
        let log_margin = (base.margin / base.value)
            .hypot(new_noise)
            .min(WIDEST_LOG_MARGIN);

        let is_real = shows_in_every_repeat || ratio.ln().abs() > log_margin;
        let is_for_the_better = (ratio < 1.0) == measure.is_better_lower();
        let verdict = if is_real && is_for_the_better {
            Verdict::Better
        } else if is_real {
            Verdict::Worse
        } else if log_margin <= SAME {
            Verdict::Same
        } else {
            Verdict::Inconclusive
        };
        Some(Self {
            metric: measure.name(),
            base: base.value,
            new: new.value,
            change: ratio - 1.0,
            change_ci95: Range {
                low: ratio / log_margin.exp() - 1.0,
                high: ratio * log_margin.exp() - 1.0,
            },
            verdict,
        })
    }
}

pub(super) fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}
