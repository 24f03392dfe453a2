//! The method of batch means.

/// Seconds of one run are correlated, so an interval comes from this many batches of them.
pub const BATCHES: usize = 5;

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
}
