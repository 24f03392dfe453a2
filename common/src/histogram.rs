//! Histograms of times: HDR where they are filled and read, sparse where they travel and merge.

use std::collections::BTreeMap;

use tokenswarm_proto::v1::{Histogram as Sparse, Series};

use crate::metric::Metric;
use crate::result::{Statistic, Summary};
use crate::sparse::{Bucket, HOUR_US, bucket_width, pack, unpack};
use tokenswarm_stats::{Range, Z_95};

/// At three digits, the values in a bucket have this many leading bits in common.
const BUCKET_BITS: u32 = 11;
/// Up to this many times are kept as a list.
const MOST_LISTED: usize = 256;

/// Of one of a series' histograms; none without samples.
pub fn summary(series: &Series, metric: Metric) -> Option<Summary> {
    Times::from(series.histograms.get(&metric.code())?).summary()
}

/// For the analysis, which withholds nothing from itself.
pub fn statistics(series: &Series, metric: Metric) -> Option<Statistics> {
    Times::from(series.histograms.get(&metric.code())?).statistics()
}

/// Of some samples, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub count: u64,
    pub mean: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

/// A time is held to a limit at the histograms' three digits, so that a run and its saved
/// histograms agree on every request.
pub fn is_within(nanos: u64, limit_ns: u64) -> bool {
    let time = micros(nanos);
    time - time % bucket_width(time, BUCKET_BITS) <= micros(limit_ns)
}

/// How some samples lie against a limit.
#[derive(Default)]
pub struct Split {
    pub within: u64,
    pub over: u64,
    /// They are in the hour's bucket, and the limit is an hour or more.
    pub unknown: u64,
}

impl Split {
    pub fn of(sparse: Option<&Sparse>, limit_ns: u64) -> Self {
        let mut split = Self::default();
        for bucket in sparse.into_iter().flat_map(unpack) {
            let side = if bucket.micros > micros(limit_ns) {
                &mut split.over
            } else if is_within(HOUR_US * 1000, bucket.micros * 1000) {
                &mut split.unknown
            } else {
                &mut split.within
            };
            *side = side.saturating_add(bucket.count);
        }
        split
    }
}

/// Microseconds at three digits, with the exact sum and extremes. A time over an hour falls in the
/// hour's bucket.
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
        self.record_micros(micros(nanos));
    }

    fn record_micros(&mut self, micros: u64) {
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
        let buckets = occupied.map(|at| Bucket {
            micros: self.buckets.lowest_equivalent(at.value_iterated_to()),
            count: at.count_at_value(),
        });
        let sparse = pack(buckets, self.sum, self.min, self.max);
        self.buckets.reset();
        self.sum = 0;
        self.min = u64::MAX;
        self.max = 0;
        Some(sparse)
    }

    /// The nearest-rank quantile in milliseconds: its bucket's middle, kept within the exact
    /// extremes.
    pub fn quantile_ms(&self, quantile: f64) -> f64 {
        let middle = self
            .buckets
            .median_equivalent(self.buckets.value_at_quantile(quantile));
        middle.max(self.min).min(self.max) as f64 / 1000.0
    }

    /// None without samples.
    pub fn statistics(&self) -> Option<Statistics> {
        let count = self.buckets.len();
        (count > 0).then(|| Statistics {
            count,
            mean: self.sum as f64 / count as f64 / 1000.0,
            min: self.min as f64 / 1000.0,
            p50: self.quantile_ms(0.5),
            p90: self.quantile_ms(0.9),
            p99: self.quantile_ms(0.99),
            max: self.max as f64 / 1000.0,
        })
    }

    /// The figures that a result keeps, before any is withheld. None without samples.
    pub fn summary(&self) -> Option<Summary> {
        let all = self.statistics()?;
        Some(Summary {
            count: all.count,
            mean: Some(all.mean),
            min: Some(all.min),
            p50: Some(all.p50),
            p90: Some(all.p90),
            p95: Some(self.quantile_ms(0.95)),
            p99: Some(all.p99),
            max: Some(all.max),
            too_few_for: Vec::new(),
            stddev: Some(self.buckets.stdev() / 1000.0),
            ci95: self.intervals(),
        })
    }

    /// Of the mean and the percentiles, by name, if the samples are independent.
    fn intervals(&self) -> BTreeMap<String, Range> {
        let mut intervals = BTreeMap::new();
        if self.buckets.len() < 2 {
            return intervals;
        }
        let count = self.buckets.len() as f64;
        let standard_errors = Z_95 / (count).max(1.0).sqrt();

        let mean = self.sum as f64 / count / 1000.0;
        let half_width = standard_errors * self.buckets.stdev() / 1000.0;
        intervals.insert(
            Statistic::Mean.name().into(),
            Range {
                low: (mean - half_width).max(0.0),
                high: mean + half_width,
            },
        );
        for percentile in Statistic::PERCENTILES {
            if let Some(quantile) = percentile.quantile() {
                intervals.insert(
                    percentile.name().into(),
                    self.interval_of_rank(quantile, standard_errors),
                );
            }
        }
        intervals
    }

    /// A percentile's interval is that of its rank. Where that reaches past the largest sample, it
    /// is as wide above as below.
    fn interval_of_rank(&self, quantile: f64, standard_errors: f64) -> Range {
        let half_width = standard_errors * (quantile * (1.0 - quantile)).sqrt();
        let low = self.quantile_ms((quantile - half_width).max(0.0));
        let mut high = self.quantile_ms((quantile + half_width).min(1.0));
        if quantile + half_width > 1.0 {
            high = high.max(2.0 * self.quantile_ms(quantile) - low);
        }
        Range { low, high }
    }

    /// The share of the sum that is in times of over `millis`.
    pub fn share_of_sum_over(&self, millis: f64) -> f64 {
        let over: u64 = self
            .buckets
            .iter_recorded()
            .filter(|at| at.value_iterated_to() as f64 > millis * 1000.0)
            .map(|at| at.value_iterated_to().saturating_mul(at.count_at_value()))
            .fold(0, u64::saturating_add);
        (over as f64 / self.sum.max(1) as f64).min(1.0)
    }

    /// The buckets, for export.
    pub fn hdr(&self) -> &hdrhistogram::Histogram<u64> {
        &self.buckets
    }
}

/// A log keeps no exact sum or extremes, so the buckets' stand for them.
pub fn from_hdr(hdr: &hdrhistogram::Histogram<u64>) -> Sparse {
    let buckets = hdr.iter_recorded().map(|at| Bucket {
        micros: hdr.lowest_equivalent(at.value_iterated_to()).min(HOUR_US),
        count: at.count_at_value(),
    });
    pack(
        buckets,
        (hdr.mean() * hdr.len() as f64) as u64,
        hdr.min(),
        hdr.max(),
    )
}

impl From<&Sparse> for Times {
    fn from(sparse: &Sparse) -> Self {
        let mut times = Self {
            sum: sparse.sum,
            min: sparse.min,
            max: sparse.max,
            ..Self::default()
        };
        for bucket in unpack(sparse) {
            times.add(bucket.micros, bucket.count);
        }
        times
    }
}

/// Collects times as [`Times`] does. That takes up to 200 kB however few they are, which is too
/// much for each class on each replica, so this begins as a list.
#[derive(Clone, Debug, Default)]
pub struct Collector {
    listed: Vec<u64>,
    many: Option<Box<Times>>,
}

impl Collector {
    /// Adds one time, given in nanoseconds.
    pub fn record(&mut self, nanos: u64) {
        if let Some(times) = &mut self.many {
            return times.record(nanos);
        }
        self.listed.push(micros(nanos));
        if self.listed.len() == MOST_LISTED {
            let times = self.many.insert(Box::default());
            for micros in std::mem::take(&mut self.listed) {
                times.record_micros(micros);
            }
        }
    }

    /// Hands over what was recorded since the last call, if anything.
    pub fn take(&mut self) -> Option<Sparse> {
        if let Some(times) = &mut self.many {
            return times.take();
        }
        self.listed.sort_unstable();
        let min = *self.listed.first()?;
        let max = *self.listed.last()?;
        let sum = self.listed.iter().copied().fold(0, u64::saturating_add);
        let buckets = self.listed.drain(..).map(|micros| {
            let micros = micros.min(HOUR_US);
            Bucket {
                micros: micros - micros % bucket_width(micros, BUCKET_BITS),
                count: 1,
            }
        });
        Some(pack(buckets, sum, min, max))
    }
}

fn micros(nanos: u64) -> u64 {
    nanos.saturating_add(500) / 1000
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::sparse::{coarse, merged};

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
        assert_eq!(both.summary().unwrap().mean, Some(19.9));
    }

    #[test]
    fn a_percentile_needs_enough_samples() {
        let lacking = |count| {
            let times = Times::from(&sparse(0..count)).summary().unwrap();
            Statistic::PERCENTILES.map(|percentile| times.lacks_samples(percentile).is_some())
        };
        assert_eq!(lacking(58), [false, false, true, true]);
        assert_eq!(lacking(59), [false, false, false, true]);
        assert_eq!(lacking(299), [false; 4]);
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

    #[test]
    fn a_collector_hands_over_what_an_hdr_histogram_would() {
        let mut collector = Collector::default();
        for count in [0, 1, 2, 200, 255, 256, 1000, 3] {
            let mut hdr = Times::default();
            for place in 0..count {
                let random = crate::seed::mix(&[count, place]);
                let nanos = random >> (20 + random % 44);
                hdr.record(nanos);
                collector.record(nanos);
            }
            assert_eq!(collector.take(), hdr.take(), "{count} times");
        }
    }

    #[test]
    fn a_coarse_histogram_keeps_its_percentiles_within_half_a_percent() {
        let mut times = Times::default();
        for millis in 1..=10_000 {
            times.record(millis * 1_000_000);
        }
        let coarse = coarse(&times.take().unwrap());
        assert!(coarse.counts.len() < 1100);
        for (quantile, millis) in [(0.01, 100.0), (0.5, 5000.0), (0.99, 9900.0)] {
            assert!((Times::from(&coarse).quantile_ms(quantile) / millis - 1.0).abs() < 0.005);
        }
    }
}
