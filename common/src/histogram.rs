//! Histograms of times: HDR where they are filled and read, sparse where they travel and merge.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use tokenswarm_proto::v1::Histogram as Sparse;

use crate::result::{Range, Summary};

const HOUR_US: u64 = 3_600_000_000;

/// Microseconds at three digits, with the exact sum and extremes. A time over an hour falls in the hour's bucket.
#[derive(Clone, Debug)]
pub struct Times {
    buckets: hdrhistogram::Histogram<u64>,
    sum: u64,
    min: u64,
    max: u64,
}

impl Default for Times {
    fn default() -> Self {
        let buckets = hdrhistogram::Histogram::new(3).expect("three digits are allowed");
        Self {
            buckets,
            sum: 0,
            min: u64::MAX,
            max: 0,
        }
    }
}

impl Times {
    /// Adds one time, given in nanoseconds.
    pub fn record(&mut self, nanos: u64) {
        let micros = nanos.saturating_add(500) / 1000;
        self.add(micros, 1);
        self.sum = self.sum.saturating_add(micros);
        self.min = self.min.min(micros);
        self.max = self.max.max(micros);
    }

    fn add(&mut self, micros: u64, count: u64) {
        self.buckets
            .record_n(micros.min(HOUR_US), count)
            .expect("the histogram grows to hold an hour");
    }

    /// Hands over what was recorded since the last call, if anything.
    pub fn take(&mut self) -> Option<Sparse> {
        if self.buckets.is_empty() {
            return None;
        }
        let occupied = self.buckets.iter_recorded();
        let pairs = occupied.map(|at| {
            (
                self.buckets.lowest_equivalent(at.value_iterated_to()),
                at.count_at_value(),
            )
        });
        let sparse = pack(pairs, self.sum, self.min, self.max);
        self.buckets.reset();
        (self.sum, self.min, self.max) = (0, u64::MAX, 0);
        Some(sparse)
    }

    /// The nearest-rank quantile in milliseconds: its bucket's middle, kept within the exact extremes.
    fn quantile_ms(&self, quantile: f64) -> f64 {
        let middle = self
            .buckets
            .median_equivalent(self.buckets.value_at_quantile(quantile));
        middle.max(self.min).min(self.max) as f64 / 1000.0
    }

    /// The figures that a result keeps; none without samples.
    pub fn summary(&self) -> Option<Summary> {
        let count = self.buckets.len();
        (count > 0).then(|| Summary {
            count,
            mean: self.sum as f64 / count as f64 / 1000.0,
            min: self.min as f64 / 1000.0,
            p50: self.quantile_ms(0.5),
            p90: self.quantile_ms(0.9),
            p95: self.quantile_ms(0.95),
            p99: self.quantile_ms(0.99),
            max: self.max as f64 / 1000.0,
            too_few_for: Summary::too_few(count),
            stddev: Some(self.buckets.stdev() / 1000.0),
            ci95: self.intervals(),
        })
    }

    /// Requests that follow each other meet the same queue, so four count as one. A percentile's interval is that of its
    /// rank; where that reaches past the largest sample, it is as wide above as below.
    fn intervals(&self) -> BTreeMap<String, Range> {
        let count = self.buckets.len() as f64;
        let (reach, mean) = (
            1.96 / (count / 4.0).max(1.0).sqrt(),
            self.sum as f64 / count / 1000.0,
        );
        let of_mean = reach * self.buckets.stdev() / 1000.0;
        let of_rank = |(name, share): (&str, f64)| {
            let half = reach * (share * (1.0 - share)).sqrt();
            let (low, high) = (
                self.quantile_ms((share - half).max(0.0)),
                self.quantile_ms((share + half).min(1.0)),
            );
            (
                name.to_owned(),
                Range {
                    low,
                    high: if share + half > 1.0 {
                        high.max(2.0 * self.quantile_ms(share) - low)
                    } else {
                        high
                    },
                },
            )
        };
        let all = [("p50", 0.5), ("p90", 0.9), ("p95", 0.95), ("p99", 0.99)]
            .map(of_rank)
            .into_iter();
        all.chain([(
            "mean".into(),
            Range {
                low: (mean - of_mean).max(0.0),
                high: mean + of_mean,
            },
        )])
        .filter(|_| count >= 2.0)
        .collect()
    }

    /// The buckets, for export.
    pub fn hdr(&self) -> &hdrhistogram::Histogram<u64> {
        &self.buckets
    }
}

impl From<&Sparse> for Times {
    fn from(sparse: &Sparse) -> Self {
        let mut times = Self {
            sum: sparse.sum,
            min: sparse.min,
            max: sparse.max,
            ..Self::default()
        };
        unpack(sparse).for_each(|(micros, count)| times.add(micros, count));
        times
    }
}

/// The histogram of both sets of samples.
pub(crate) fn merged(left: &Sparse, right: &Sparse) -> Sparse {
    if left.counts.is_empty() || right.counts.is_empty() {
        return if left.counts.is_empty() {
            right.clone()
        } else {
            left.clone()
        };
    }
    let (mut ours, mut theirs) = (unpack(left).peekable(), unpack(right).peekable());
    let pairs = std::iter::from_fn(|| match (ours.peek(), theirs.peek()) {
        (Some(a), Some(b)) => match a.0.cmp(&b.0) {
            Ordering::Less => ours.next(),
            Ordering::Greater => theirs.next(),
            Ordering::Equal => ours
                .next()
                .zip(theirs.next())
                .map(|(a, b)| (a.0, a.1.saturating_add(b.1))),
        },
        _ => ours.next().or_else(|| theirs.next()),
    });
    pack(
        pairs,
        left.sum.saturating_add(right.sum),
        left.min.min(right.min),
        left.max.max(right.max),
    )
}

fn pack(pairs: impl Iterator<Item = (u64, u64)>, sum: u64, min: u64, max: u64) -> Sparse {
    let mut before = 0;
    let (steps, counts) = pairs
        .map(|(value, count)| {
            (
                (value - std::mem::replace(&mut before, value)) as u32,
                count,
            )
        })
        .unzip();
    Sparse {
        steps,
        counts,
        sum,
        min,
        max,
    }
}

fn unpack(sparse: &Sparse) -> impl Iterator<Item = (u64, u64)> {
    sparse
        .steps
        .iter()
        .zip(&sparse.counts)
        .scan(0, |value: &mut u64, (step, count)| {
            *value = (*value + u64::from(*step)).min(HOUR_US);
            Some((*value, *count))
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sparse(micros: impl IntoIterator<Item = u64>) -> Sparse {
        let mut times = Times::default();
        micros
            .into_iter()
            .for_each(|value| times.record(value * 1000));
        times.take().unwrap_or_default()
    }

    #[test]
    fn percentiles_come_from_merged_counts_and_not_from_averages() {
        let both = Times::from(&merged(&sparse([10_000; 9900]), &sparse([1_000_000; 100])));
        assert!((both.quantile_ms(0.95) - 10.0).abs() < 0.01);
        assert!((both.quantile_ms(0.995) - 1000.0).abs() < 1.0);
        assert_eq!(both.summary().unwrap().mean, 19.9);
    }

    #[test]
    fn a_percentile_that_the_sample_cannot_carry_is_marked() {
        let marks = |count| {
            Times::from(&sparse(0..count))
                .summary()
                .unwrap()
                .too_few_for
        };
        assert_eq!(marks(58), ["p95", "p99"]);
        assert_eq!(marks(59), ["p99"]);
        assert!(marks(299).is_empty());
        assert_eq!(Times::default().summary(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_split_merges_to_the_histogram_of_the_whole(
            samples in prop::collection::vec((prop_oneof![0..3000u64, 0..HOUR_US], 0..5usize), 1..200),
        ) {
            let parts = (0..5).map(|part| sparse(samples.iter().filter(|s| s.1 == part).map(|s| s.0)));
            let whole = parts.fold(Sparse::default(), |sum, part| merged(&sum, &part));
            prop_assert_eq!(&whole, &sparse(samples.iter().map(|s| s.0)));

            let mut sorted: Vec<u64> = samples.iter().map(|s| s.0).collect();
            sorted.sort_unstable();
            let median = sorted[sorted.len().div_ceil(2) - 1] as f64 / 1000.0;
            prop_assert!((Times::from(&whole).quantile_ms(0.5) - median).abs() <= median / 1000.0);
            prop_assert_eq!(whole.sum, sorted.iter().sum::<u64>());
        }
    }
}
