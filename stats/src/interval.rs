//! 95% intervals of means and of shares.

use statrs::distribution::{Continuous, ContinuousCDF, Normal, StudentsT};

use crate::average::mean;

/// A normal variable lies within this many standard deviations of its mean 95 times in 100.
pub const Z_95: f64 = 1.96;

/// A 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

impl Range {
    pub fn holds(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// The least that holds both.
    pub fn or(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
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

/// Half the width of [`interval`].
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
    students_t(freedom, 0.05)
}

/// The value that Student's t passes, on either side, with this chance.
pub fn students_t(freedom: f64, chance: f64) -> Option<f64> {
    let exact = StudentsT::new(0.0, 1.0, freedom)
        .ok()?
        .inverse_cdf(1.0 - chance / 2.0);
    Some((exact * 1000.0).round() / 1000.0)
}

/// Of normal samples, how many times as far a quantile strays as their mean does.
pub fn quantile_error_ratio(level: f64) -> f64 {
    let normal = Normal::standard();
    (level * (1.0 - level)).sqrt() / normal.pdf(normal.inverse_cdf(level))
}

/// Wilson's 95% interval of a share of `count` independent samples. It isn't empty at 0 or 1.
pub fn wilson(share: f64, count: f64) -> Range {
    let weight = Z_95.powi(2) / count;
    let centre = (share + weight / 2.0) / (1.0 + weight);
    let half_width = (weight * (share * (1.0 - share) + weight / 4.0)).sqrt() / (1.0 + weight);
    Range {
        low: centre - half_width,
        high: centre + half_width,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        // The standard deviation is √2.5, so the half-width is 2.776 × √0.5.
        let range = interval(100.0, &[98.0, 99.0, 100.0, 101.0, 102.0]).unwrap();
        assert!((range.low - 98.037).abs() < 0.001 && (range.high - 101.963).abs() < 0.001);
        assert_eq!(interval(1.0, &[1.0]), None);
    }

    #[test]
    fn a_median_strays_by_the_root_of_half_pi() {
        assert!((quantile_error_ratio(0.5) - std::f64::consts::FRAC_PI_2.sqrt()).abs() < 1e-9);
    }

    #[test]
    fn wilsons_interval_is_the_tables() {
        // Newcombe (1998) gives 0.2553 to 0.3662 for 81 of 263.
        let range = wilson(81.0 / 263.0, 263.0);
        assert!((range.low - 0.2553).abs() < 1e-4 && (range.high - 0.3662).abs() < 1e-4);
    }
}
