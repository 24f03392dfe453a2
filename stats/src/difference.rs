//! How two estimates of one quantity differ.

use crate::interval::Range;

/// Keeps the ends of an interval finite.
const WIDEST_LOG_MARGIN: f64 = 20.0;

/// A value, and half the width of its 95% interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub margin: f64,
}

/// One independent estimate over another. Its interval is that of its logarithm, by the delta
/// method, so it is the same whichever is the base.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    pub value: f64,
    pub log_margin: f64,
}

impl Ratio {
    /// None unless the base is above 0.
    pub fn of(new: Estimate, base: Estimate) -> Option<Self> {
        let relative = |Estimate { value, margin }| if value > 0.0 { margin / value } else { 0.0 };
        (base.value > 0.0).then(|| Self {
            value: new.value / base.value,
            log_margin: relative(base).hypot(relative(new)).min(WIDEST_LOG_MARGIN),
        })
    }

    pub fn interval(self) -> Range {
        Range {
            low: self.value / self.log_margin.exp(),
            high: self.value * self.log_margin.exp(),
        }
    }

    /// Its interval leaves out 1.
    pub fn is_significant(self) -> bool {
        self.value.ln().abs() > self.log_margin
    }
}
