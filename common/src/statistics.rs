//! Error bars and fits.

use crate::result::Range;

/// Seconds of one run are correlated, so an interval comes from this many batches of them.
const BATCHES: usize = 5;

/// The means of five equal spans; none with fewer than five values.
pub fn batch_means(values: &[f64]) -> Option<[f64; BATCHES]> {
    let count = values.len();
    // Each value is cut into five pieces, so that the spans are equal whatever the count.
    let mean = |batch| {
        (batch * count..(batch + 1) * count)
            .map(|piece| values[piece / BATCHES])
            .sum::<f64>()
            / count as f64
    };
    (count >= BATCHES).then(|| std::array::from_fn(mean))
}

/// The arithmetic mean; none of nothing.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The middle value, or the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

/// Student's 95% interval around `centre` for the mean of independent, non-negative samples.
pub fn interval(centre: f64, samples: &[f64]) -> Option<Range> {
    const T: [f64; 10] = [
        12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228,
    ];
    let freedom = samples
        .len()
        .checked_sub(1)
        .filter(|freedom| *freedom > 0)?;
    let average = mean(samples.iter().copied())?;
    let variance = samples
        .iter()
        .map(|sample| (sample - average).powi(2))
        .sum::<f64>()
        / freedom as f64;
    let t = T
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.96 + 2.65 / freedom as f64);
    let half = t * (variance / samples.len() as f64).sqrt();
    Some(Range {
        low: (centre - half).max(0.0),
        high: centre + half,
    })
}

/// The weights that bring each row's weighted sum closest to its target; none if the columns aren't independent.
pub fn least_squares(rows: &[(Vec<f64>, f64)]) -> Option<Vec<f64>> {
    let size = rows.first()?.0.len();
    let product = |i: usize, j: usize| {
        rows.iter()
            .map(|(row, y)| row[i] * row.get(j).unwrap_or(y))
            .sum::<f64>()
    };
    let mut system: Vec<Vec<f64>> = (0..size)
        .map(|i| (0..=size).map(|j| product(i, j)).collect())
        .collect();
    for column in 0..size {
        let pivot = system[column].clone();
        if pivot[column] <= 1e-7 * product(column, column) {
            return None;
        }
        for (_, row) in system
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| *index != column)
        {
            let factor = row[column] / pivot[column];
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(value, above)| *value -= factor * above);
        }
    }
    Some(
        system
            .iter()
            .enumerate()
            .map(|(index, row)| row[size] / row[index])
            .collect(),
    )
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
