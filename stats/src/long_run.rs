//! The error of a mean over time, where neighbouring batches resemble each other.
//!
//! The batches' slowest swings tell how far their mean may be from that of a far longer run. This
//! is the method of low-frequency cosine transforms, averaged over how long the series may remember:
//! U. K. Müller, "HAC corrections for strongly autocorrelated time series", 2014.

use std::f64::consts::{PI, SQRT_2};

use crate::interval::students_t_95;

/// Faster swings than these say little of slow ones.
const MOST_COSINES: usize = 12;
/// The series may forget in its own length, in half of that, and so on, so many times. The last is
/// as good as no memory.
const MEMORIES: i32 = 9;

/// What each batch adds to the error of the ratio of two sums, such as tokens over seconds.
pub fn ratio_residuals(batches: &[(f64, f64)]) -> Vec<f64> {
    let [above, below] = batches.iter().fold([0.0; 2], |[above, below], batch| {
        [above + batch.0, below + batch.1]
    });
    let ratio = above / below;
    batches
        .iter()
        .map(|(part, whole)| (part - ratio * whole) / below)
        .collect()
}

/// The 95% margin of that ratio, as a share of it.
pub fn ratio_margin(batches: &[(f64, f64)]) -> Option<f64> {
    let [above, below] = batches.iter().fold([0.0; 2], |[above, below], batch| {
        [above + batch.0, below + batch.1]
    });
    Some(long_run_margin(&ratio_residuals(batches))? * below / above)
        .filter(|margin| margin.is_finite())
}

/// The 95% margin of an estimate whose error is the sum of these, in the order of time. None with
/// fewer than two.
pub fn long_run_margin(residuals: &[f64]) -> Option<f64> {
    let count = residuals.len().checked_sub(1)?.min(MOST_COSINES);
    let t = students_t_95(count as f64)?;
    let squares: Vec<f64> = (1..=count)
        .map(|order| cosine_transform(residuals, order).powi(2))
        .collect();
    let largest = squares.iter().copied().fold(0.0, f64::max);
    if largest == 0.0 {
        return Some(0.0);
    }

    let mut weights = 0.0;
    let mut deviations = 0.0;
    for decay in (0..MEMORIES).map(|halvings| 2f64.powi(halvings)) {
        let shapes =
            || (1..=count).map(|order| cosine_variance(decay, order) / mean_variance(decay));
        let scaled = squares
            .iter()
            .zip(shapes())
            .map(|(square, shape)| square / largest / shape);
        let variance = scaled.sum::<f64>() / count as f64;
        let likelihood = shapes()
            .map(|shape| shape * variance)
            .product::<f64>()
            .powf(-0.5);
        weights += likelihood;
        deviations += likelihood * (variance * largest).sqrt();
    }
    Some(t * deviations / weights).filter(|margin| margin.is_finite())
}

fn cosine_transform(series: &[f64], order: usize) -> f64 {
    let step = PI * order as f64 / series.len() as f64;
    let terms = series
        .iter()
        .enumerate()
        .map(|(place, value)| value * (step * (place as f64 + 0.5)).cos());
    SQRT_2 * terms.sum::<f64>()
}

/// Of an Ornstein-Uhlenbeck process of variance 1, which forgets `decay` times within the series.
fn cosine_variance(decay: f64, order: usize) -> f64 {
    let denominator = decay.powi(2) + (PI * order as f64).powi(2);
    let ends = 1.0 - (-1f64).powi(order as i32) * (-decay).exp();
    2.0 * decay / denominator - 4.0 * decay.powi(2) * ends / denominator.powi(2)
}

/// Of the same process's mean over the series.
fn mean_variance(decay: f64) -> f64 {
    2.0 / decay + 2.0 * (-decay).exp_m1() / decay.powi(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_holds_the_true_mean_whatever_the_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
        for (memory, least_held) in [(0.0, 950), (0.5, 930), (0.8, 880)] {
            let mut is_held = || {
                let next = |before: &f64| {
                    Some(memory * before + f64::sqrt(1.0 - memory * memory) * normal())
                };
                let batches: Vec<_> = std::iter::successors(Some(0.0), next)
                    .skip(50)
                    .take(30)
                    .map(|noise| (100.0 + noise, 1.0))
                    .collect();
                let mean = batches.iter().map(|batch| batch.0).sum::<f64>() / 30.0;
                (mean - 100.0).abs() < mean * ratio_margin(&batches).unwrap()
            };
            let held = (0..1000).filter(|_| is_held()).count();
            assert!((least_held..990).contains(&held), "{memory}: {held}");
        }
    }

    #[test]
    fn one_batch_has_no_margin_and_equal_ones_none_to_speak_of() {
        assert_eq!(ratio_margin(&[(5.0, 1.0)]), None);
        assert_eq!(ratio_margin(&[(5.0, 1.0), (10.0, 2.0)]), Some(0.0));
    }
}
