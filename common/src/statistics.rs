//! Error bars and fits.

use nalgebra::{DMatrix, DVector};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Seconds of one run are correlated, so an interval comes from this many batches of them.
pub const BATCHES: usize = 5;
/// A normal variable lies within this many standard deviations of its mean 95 times in 100.
pub const Z_95: f64 = 1.96;
/// A column is no more than a blend of the others if they explain all but this share of it.
const LEAST_INDEPENDENCE: f64 = 1e-7;

/// A 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

impl Range {
    /// From `value` over `1 + margin` to `value` times that.
    pub fn around(value: f64, margin: f64) -> Self {
        Self {
            low: value / (1.0 + margin),
            high: value * (1.0 + margin),
        }
    }

    /// The least that holds both.
    pub fn or(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
}

/// The means of five equal spans; none with fewer than five values.
pub fn batch_means(values: &[f64]) -> Option<[f64; BATCHES]> {
    let count = values.len();
    if count < BATCHES {
        return None;
    }
    // Each value is cut into five pieces, so that the spans are equal whatever the count.
    Some(std::array::from_fn(|batch| {
        let pieces = batch * count..(batch + 1) * count;
        pieces.map(|piece| values[piece / BATCHES]).sum::<f64>() / count as f64
    }))
}

/// The arithmetic mean; none of nothing.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    (count > 0.0).then(|| sum / count)
}

/// The middle value, or the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let upper = sorted.get(sorted.len() / 2)?;
    let lower = sorted[(sorted.len() - 1) / 2];
    Some((upper + lower) / 2.0)
}

/// The part over the whole; none of nothing.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// Student's 95% interval around `centre`, for the mean of independent, non-negative samples. None
/// with fewer than two.
pub fn interval(centre: f64, samples: &[f64]) -> Option<Range> {
    let half_width = half_width(samples)?;
    Some(Range {
        low: (centre - half_width).max(0.0),
        high: centre + half_width,
    })
}

/// Of that interval.
pub fn half_width(samples: &[f64]) -> Option<f64> {
    let count = samples.len() as f64;
    let freedom = count - 1.0;
    let t = students_t_95(freedom)?;
    let average = mean(samples.iter().copied())?;
    let squares: f64 = samples
        .iter()
        .map(|sample| (sample - average).powi(2))
        .sum();
    Some(t * (squares / freedom / count).sqrt())
}

/// To three decimals, as tables give it, so that an interval is the same on every machine and can
/// be checked by hand.
pub fn students_t_95(freedom: f64) -> Option<f64> {
    let exact = StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975);
    Some((exact * 1000.0).round() / 1000.0)
}

/// The weights that bring each row's weighted sum closest to its target. None if the columns aren't
/// independent.
pub fn least_squares(rows: &[(Vec<f64>, f64)]) -> Option<Vec<f64>> {
    let columns = rows.first()?.0.len();
    if rows.len() < columns {
        return None;
    }
    let terms = DMatrix::from_fn(rows.len(), columns, |row, column| rows[row].0[column]);
    let targets = DVector::from_fn(rows.len(), |row, _| rows[row].1);
    let (q, r) = terms.clone().qr().unpack();
    for column in 0..columns {
        if r[(column, column)].powi(2) <= LEAST_INDEPENDENCE * terms.column(column).norm_squared() {
            return None;
        }
    }
    let weights = r.solve_upper_triangular(&q.tr_mul(&targets))?;
    Some(weights.iter().copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_equal_spans() {
        assert_eq!(
            batch_means(&[1.0, 3.0, 2.0, 4.0, 5.0, 5.0, 0.0, 2.0, 7.0, 9.0]),
            Some([2.0, 3.0, 5.0, 1.0, 8.0])
        );
        assert_eq!(
            batch_means(&[6.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
            Some([5.0, 0.0, 0.0, 0.0, 0.0])
        );
        assert_eq!(batch_means(&[1.0; 4]), None);
    }

    #[test]
    fn the_interval_is_students() {
        // The standard deviation is √2.5, so the half-width is 2.776 × √0.5.
        let range = interval(100.0, &[98.0, 99.0, 100.0, 101.0, 102.0]).unwrap();
        assert!((range.low - 98.037).abs() < 0.001 && (range.high - 101.963).abs() < 0.001);
        assert_eq!(interval(1.0, &[1.0]), None);
    }

    #[test]
    fn a_fit_finds_exact_weights_and_refuses_twin_columns() {
        let rows: Vec<_> = [1.0, 2.0, 4.0]
            .map(|x| (vec![1.0, x], 7.0 + 0.5 * x))
            .into();
        let weights = least_squares(&rows).unwrap();
        assert!((weights[0] - 7.0).abs() < 1e-9 && (weights[1] - 0.5).abs() < 1e-9);
        assert_eq!(
            least_squares(&[1.0, 2.0, 4.0].map(|x| (vec![x, 8.0 * x], x))),
            None
        );
    }
}
