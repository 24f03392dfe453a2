//! Weighted samples in batches, and the intervals of their mean and their quantiles.

use crate::interval::{Range, Z_95};
use crate::long_run::{long_run_margin, ratio_margin, ratio_residuals};

/// A value, and how many samples have it.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: f64,
    pub weight: f64,
    /// Batches are in the order of time.
    pub batch: usize,
}

#[derive(Clone, Debug)]
pub struct Samples {
    /// By value.
    sorted: Vec<Sample>,
    batches: usize,
}

impl Samples {
    /// None without any.
    pub fn new(samples: impl IntoIterator<Item = Sample>, batches: usize) -> Option<Self> {
        let mut sorted: Vec<_> = samples
            .into_iter()
            .filter(|sample| sample.weight > 0.0)
            .collect();
        sorted.sort_by(|a, b| a.value.total_cmp(&b.value));
        (!sorted.is_empty()).then_some(Self { sorted, batches })
    }

    pub fn count(&self) -> f64 {
        self.sorted.iter().map(|sample| sample.weight).sum()
    }

    /// The batches that have any.
    pub fn occupied_batches(&self) -> usize {
        self.by_batch(|_| 1.0)
            .iter()
            .filter(|(_, count)| *count > 0.0)
            .count()
    }

    pub fn without_batch(&self, batch: usize) -> Option<Self> {
        Self::new(
            self.sorted
                .iter()
                .copied()
                .filter(|sample| sample.batch != batch),
            self.batches,
        )
    }

    /// With infinite values added to each batch, until they are this share of all.
    pub fn with_infinite(&self, share: f64) -> Option<Self> {
        let added = self.by_batch(|_| 1.0).into_iter().enumerate();
        let added = added.map(|(batch, (_, count))| Sample {
            value: f64::INFINITY,
            weight: count * share,
            batch,
        });
        let kept = self.sorted.iter().map(|sample| Sample {
            weight: sample.weight * (1.0 - share),
            ..*sample
        });
        Self::new(kept.chain(added), self.batches)
    }

    pub fn mean(&self) -> f64 {
        self.sorted
            .iter()
            .map(|sample| sample.value * sample.weight)
            .sum::<f64>()
            / self.count()
    }

    /// By nearest rank.
    pub fn quantile(&self, level: f64) -> f64 {
        let mut left = level * self.count() * (1.0 - 1e-12);
        let reached = self.sorted.iter().find(|sample| {
            left -= sample.weight;
            left <= 0.0
        });
        reached.unwrap_or(&self.sorted[self.sorted.len() - 1]).value
    }

    /// The geometric mean of the samples around a quantile, halfway to the nearer end. Unlike the
    /// quantile, it moves smoothly when samples are left out, which the jackknife needs.
    pub fn around_quantile(&self, level: f64) -> f64 {
        let reach = level.min(1.0 - level) / 2.0;
        let [from, to] = [level - reach, level + reach].map(|level| level * self.count());
        let mut before = 0.0;
        let mut logs = 0.0;
        for sample in &self.sorted {
            let inside = to.min(before + sample.weight) - from.max(before);
            if inside > 0.0 {
                logs += inside * sample.value.ln();
            }
            before += sample.weight;
        }
        (logs / (to - from)).exp()
    }

    pub fn share_over(&self, limit: f64) -> f64 {
        let over = self.sorted.iter().filter(|sample| sample.value > limit);
        over.map(|sample| sample.weight).sum::<f64>() / self.count()
    }

    /// At 95%, as a share of the mean.
    pub fn mean_margin(&self) -> Option<f64> {
        ratio_margin(&self.by_batch(|value| value))
    }

    /// Woodruff's 95% interval: that of the share of samples under the quantile, read off their
    /// distribution. `trust` is the part of the samples' information to count on.
    ///
    /// A quantile is no lower than those below it, which are known more surely.
    pub fn quantile_interval(&self, level: f64, trust: f64) -> Option<Range> {
        let own = self.woodruff(level, trust)?;
        let below = USUAL_LEVELS.into_iter().filter(|lower| *lower < level);
        let low = below
            .filter_map(|lower| self.woodruff(lower, trust))
            .fold(own.low, |low, range| low.max(range.low));
        Some(Range { low, ..own })
    }

    fn woodruff(&self, level: f64, trust: f64) -> Option<Range> {
        let count = trust * self.count() / self.design_effect(level)?;
        let spread = Z_95 / (count * level * (1.0 - level)).sqrt();
        let [low, high] = [-spread, spread].map(|shift| self.at_log_odds(log_odds(level) + shift));
        Some(Range { low, high })
    }

    /// How many samples are worth one independent one, for this quantile. The tail's own batches
    /// show its bursts, and those of the upper half show the load's swings more surely.
    fn design_effect(&self, level: f64) -> Option<f64> {
        let of_level = |level| {
            let limit = self.quantile(level).min(f64::MAX);
            design_effect(&self.by_batch(|value| f64::from(value > limit)))
        };
        Some(of_level(level)?.max(of_level(level.min(0.5))?))
    }

    /// Beyond the samples, the tail is taken to be exponential, as that of a queue's waits is.
    fn at_log_odds(&self, odds: f64) -> f64 {
        let edge = log_odds(1.0 - 1.0 / (self.count() + 1.0));
        let at = |odds: f64| self.quantile(1.0 / (1.0 + (-odds).exp()));
        let largest = at(edge);
        if odds <= edge || largest.is_infinite() {
            return at(odds);
        }
        // Over the upper samples.
        let span = edge.clamp(f64::EPSILON, TAIL_LOG_ODDS);
        largest + (largest - at(edge - span)) / span * (odds - edge)
    }

    /// The sum of what the values are worth, and their count.
    fn by_batch(&self, worth: impl Fn(f64) -> f64) -> Vec<(f64, f64)> {
        let mut batches = vec![(0.0, 0.0); self.batches];
        for sample in &self.sorted {
            batches[sample.batch].0 += worth(sample.value) * sample.weight;
            batches[sample.batch].1 += sample.weight;
        }
        batches
    }
}

const USUAL_LEVELS: [f64; 5] = [0.5, 0.75, 0.9, 0.95, 0.99];
/// A tail's slope is read off its last twenty samples or so.
const TAIL_LOG_ODDS: f64 = 3.0;

fn log_odds(share: f64) -> f64 {
    (share / (1.0 - share)).ln()
}

/// Kish's: the variance of a share, over what independent samples would give. Each batch has its
/// hits and its count. It is taken to be at least 1.
pub fn design_effect(batches: &[(f64, f64)]) -> Option<f64> {
    let count: f64 = batches.iter().map(|(_, count)| count).sum();
    let share = batches.iter().map(|(hits, _)| hits).sum::<f64>() / count;
    let variance = (long_run_margin(&ratio_residuals(batches))? / Z_95).powi(2);
    Some(
        (variance * count / (share * (1.0 - share)))
            .max(1.0)
            .min(count.max(1.0)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_batches(values: impl Iterator<Item = f64>, size: usize, batches: usize) -> Samples {
        let sample = |(place, value)| Sample {
            value,
            weight: 1.0,
            batch: place / size,
        };
        Samples::new(values.enumerate().map(sample), batches).unwrap()
    }

    #[test]
    fn a_quantile_is_by_nearest_rank() {
        let samples = in_batches((1..=100).map(f64::from), 10, 10);
        assert_eq!(
            [0.5, 0.9, 0.991].map(|level| samples.quantile(level)),
            [50.0, 90.0, 100.0]
        );
        assert_eq!(samples.with_infinite(0.5).unwrap().quantile(0.25), 50.0);
    }

    #[test]
    fn a_higher_quantile_is_never_allowed_to_be_lower() {
        let swinging = (0..240).map(|place| 100.0 + 50.0 * (f64::from(place) / 20.0).sin());
        let samples = in_batches(swinging, 8, 30);
        let lows = [0.5, 0.9, 0.95, 0.99, 0.999]
            .map(|level| samples.quantile_interval(level, 1.0).unwrap().low);
        assert!(lows.is_sorted(), "{lows:?}");
    }

    #[test]
    fn a_tails_interval_holds_the_true_quantile_though_samples_come_in_fours() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut is_held = || {
            let waits = (0..120).flat_map(|_| [-(1.0 - rng.f64()).ln(); 4]);
            let range = in_batches(waits, 16, 30)
                .quantile_interval(0.9, 1.0)
                .unwrap();
            (range.low..range.high).contains(&10f64.ln())
        };
        let held = (0..400).filter(|_| is_held()).count();
        assert!((368..398).contains(&held), "{held}");
    }
}
