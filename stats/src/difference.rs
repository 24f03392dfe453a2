//! How two estimates of one quantity differ.

use crate::interval::{Range, students_t, students_t_95};
use crate::long_run::long_run_margin;

/// Keeps the ends of an interval finite.
const WIDEST_LOG_MARGIN: f64 = 20.0;
/// Of a margin that comes from a window's batches.
const USUAL_FREEDOM: f64 = 12.0;

/// A value above 0. Its 95% interval is kept as the distances of its ends' logarithms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub below: f64,
    pub above: f64,
}

impl Estimate {
    pub fn new(value: f64, margin: f64) -> Self {
        Self {
            value,
            below: 0.0,
            above: 0.0,
        }
        .widened(margin)
    }

    pub fn within(value: f64, range: Range) -> Self {
        // Nothing over nothing is no number, and gives 0.
        let distance = |high: f64, low: f64| 0f64.max((high / low).ln()).min(WIDEST_LOG_MARGIN);
        Self {
            value,
            below: distance(value, range.low),
            above: distance(range.high, value),
        }
    }

    /// With a further, independent error.
    pub fn widened(self, margin: f64) -> Self {
        let [below, above] =
            [self.below, self.above].map(|side| side.hypot(margin).min(WIDEST_LOG_MARGIN));
        Self {
            below,
            above,
            ..self
        }
    }

    /// Of two independent ones. Each end of the interval comes from the ends that push it out, as
    /// in Zou and Donner's method of variance estimates recovery.
    pub fn times(self, other: Self) -> Self {
        Self {
            value: self.value * other.value,
            below: self.below.hypot(other.below),
            above: self.above.hypot(other.above),
        }
    }

    pub fn inverse(self) -> Self {
        Self {
            value: 1.0 / self.value,
            below: self.above,
            above: self.below,
        }
    }

    pub fn over(self, base: Self) -> Self {
        self.times(base.inverse())
    }

    pub fn interval(self) -> Range {
        Range {
            low: self.value / self.below.exp(),
            high: self.value * self.above.exp(),
        }
    }

    /// The longer side's.
    pub fn margin(self) -> f64 {
        self.below.max(self.above)
    }

    /// Whether a ratio differs from 1, as one of so many tests that together may raise a false
    /// alarm one time in twenty. That is Bonferroni's rule.
    pub fn is_significant(self, tests: usize) -> bool {
        let stricter =
            students_t(USUAL_FREEDOM, 0.05 / tests.max(1) as f64).zip(students_t_95(USUAL_FREEDOM));
        let margin = if self.value > 1.0 {
            self.below
        } else {
            self.above
        };
        stricter.is_some_and(|(strict, usual)| self.value.ln().abs() > margin * strict / usual)
    }
}

/// The 95% margin of any statistic, by the jackknife. It is given with each batch left out in turn.
pub fn jackknife_margin(left_out: &[f64]) -> Option<f64> {
    let count = left_out.len() as f64;
    let centre = left_out.iter().sum::<f64>() / count;
    let residual = |value: &f64| (centre - value) * (count - 1.0) / count;
    long_run_margin(&Vec::from_iter(left_out.iter().map(residual)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_takes_each_end_from_the_ends_that_push_it_out() {
        let exact = Estimate::new(100.0, 0.0);
        let skewed = Estimate::within(
            200.0,
            Range {
                low: 190.0,
                high: 400.0,
            },
        );
        let Range { low, high } = exact.over(skewed).interval();
        assert!((low - 0.25).abs() < 1e-9 && (high - 100.0 / 190.0).abs() < 1e-9);
    }

    #[test]
    fn a_change_that_stands_alone_drowns_among_fifty() {
        let ratio = Estimate::new(1.03, 0.02);
        assert!(ratio.is_significant(1) && !ratio.is_significant(50));
    }
}
