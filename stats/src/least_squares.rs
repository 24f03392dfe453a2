//! Linear fits.

use nalgebra::{DMatrix, DVector};

/// A column is no more than a blend of the others if they explain all but this share of it.
const LEAST_INDEPENDENCE: f64 = 1e-7;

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
