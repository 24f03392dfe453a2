//! Single draws, from the thread's own generator.

use std::ops::Range;

pub(super) fn chance(share: f64) -> bool {
    fastrand::f64() < share
}

pub(super) fn pick<T: Copy>(values: &[T]) -> T {
    values[fastrand::usize(..values.len())]
}

pub(super) fn even(range: Range<f64>) -> f64 {
    range.start + (range.end - range.start) * fastrand::f64()
}

/// Evenly in its logarithm.
pub(super) fn scale(range: Range<f64>) -> f64 {
    even(range.start.ln()..range.end.ln()).exp()
}
