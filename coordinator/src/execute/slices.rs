//! What was measured in each part of the window. Intervals come from the differences between these.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::metric::Metric;
use tokenswarm_common::result;
use tokenswarm_common::tally::{Attainment, Histogram, Interval, Merge, Moment};
use tokenswarm_stats::BATCHES;

/// Beyond this many, neighbours are merged, so that a long cell takes no more memory.
const MOST_SLICES: usize = 128;
/// A result keeps no more than this many.
const MOST_KEPT: u32 = 32;
const TIMES: [Metric; 6] = [
    Metric::Ttft,
    Metric::FirstAnswer,
    Metric::Tpot,
    Metric::ChunkGap,
    Metric::LongestGap,
    Metric::Latency,
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Slice {
    /// By metric, of the requests that ended in it.
    pub(crate) histograms: BTreeMap<i32, Histogram>,
    /// Of the same requests, and the whole SLO.
    attainment: Attainment,
    /// The requests that began in it.
    begun: Moment,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Slices {
    /// Each covers 2 to this power seconds. They count from the attempt's start, so that two runs'
    /// edges fall together.
    doublings: u32,
    slices: BTreeMap<u32, Slice>,
}

impl Merge for Slice {
    fn merge(&mut self, other: &Self) {
        Merge::merge(&mut self.histograms, &other.histograms);
        self.attainment.merge(&other.attainment);
        self.begun.merge(&other.begun);
    }
}

impl Slices {
    /// Adds one class's part of an interval, or all. The window began at `start_s`.
    pub(super) fn add(&mut self, interval: &Interval, class: Option<u32>, start_s: u32) {
        let (parts, moments) = match class {
            Some(class) => (
                Vec::from_iter(interval.classes.get(&class)),
                &interval.class_moments[&class].seconds,
            ),
            None => (interval.series.values().collect(), &interval.moments),
        };
        for series in parts.into_iter().filter(|_| interval.index >= start_s) {
            let counts = series.counts.unwrap_or_default();
            let slice = self.at(interval.index);
            Merge::merge(&mut slice.histograms, &series.histograms);
            slice.attainment.merge(&Attainment {
                met: counts.slo_met,
                missed: counts.slo_missed,
            });
        }
        for (second, moment) in moments {
            self.at(start_s.saturating_add(*second)).begun.merge(moment);
        }
        if self.slices.len() > MOST_SLICES {
            self.doublings += 1;
            for (place, slice) in std::mem::take(&mut self.slices) {
                self.slices.entry(place / 2).or_default().merge(&slice);
            }
        }
    }

    fn at(&mut self, second: u32) -> &mut Slice {
        self.slices.entry(second >> self.doublings).or_default()
    }

    /// As a result keeps them. `window` is in seconds since the start, and `tokens_in` gives the
    /// output of some of those. An open loop's requests belong where they were planned, and a closed
    /// one's where they ended.
    pub(crate) fn kept(
        &self,
        window: &Range<f64>,
        is_open: bool,
        tokens_in: impl Fn(Range<u32>) -> f64,
    ) -> Vec<result::Slice> {
        let seconds = window.start as u32..window.end.ceil() as u32;
        let width_s = (seconds.len() as u32)
            .div_ceil(MOST_KEPT)
            .next_power_of_two()
            .max(1 << self.doublings);
        let places = seconds.start / width_s..seconds.end.div_ceil(width_s);
        let mut tokens_before = tokens_in(0..seconds.start);
        let keep = |place: u32| {
            let own =
                (place * width_s).max(seconds.start)..((place + 1) * width_s).min(seconds.end);
            // What was reported after the window's end belongs to its last part.
            let until = if place + 1 == places.end {
                u32::MAX
            } else {
                own.end >> self.doublings
            };
            let slice = Slice::total(
                self.slices
                    .range(own.start >> self.doublings..until)
                    .map(|(_, slice)| slice),
            );
            let span_s = [
                f64::from(own.start).max(window.start),
                f64::from(own.end).min(window.end),
            ];
            let tokens = tokens_in(own);
            tokens_before += tokens;
            result::Slice {
                span: if is_open {
                    span_s
                } else {
                    [tokens_before - tokens, tokens_before]
                },
                seconds: span_s[1] - span_s[0],
                tokens,
                ..slice.requests(is_open)
            }
        };
        places.clone().map(keep).collect()
    }

    /// A time in up to five batches of about equal size, in the order in which its requests ended.
    pub(crate) fn batches(&self, metric: Metric) -> Vec<Histogram> {
        let size = |histogram: &Histogram| histogram.counts.iter().sum::<u64>();
        let parts = || {
            self.slices
                .values()
                .filter_map(|slice| slice.histograms.get(&metric.code()))
        };
        let all: u64 = parts().map(size).sum();
        let mut batches = vec![Histogram::default(); BATCHES];
        let mut before = 0;
        for part in parts().filter(|part| size(part) > 0) {
            let middle = before + size(part) / 2;
            batches[(middle * BATCHES as u64 / all) as usize].merge(part);
            before += size(part);
        }
        batches.retain(|batch| size(batch) > 0);
        batches
    }
}

impl Slice {
    fn requests(mut self, is_open: bool) -> result::Slice {
        let mut kept = result::Slice::default();
        if is_open {
            let begun = self.begun;
            for (metric, times) in [
                (Metric::Ttft, begun.ttft),
                (Metric::Tpot, begun.tpot),
                (Metric::Latency, begun.latency),
            ] {
                self.histograms.remove(&metric.code());
                self.histograms
                    .extend(times.map(|times| (metric.code(), times)));
            }
            self.attainment = begun.slo.unwrap_or_default();
            kept.served = begun.begun.saturating_sub(begun.failed + begun.unanswered) as f64;
            kept.served_tokens = begun.tokens as f64;
        }
        kept.met = self.attainment.met as f64;
        kept.missed = self.attainment.missed as f64;
        for metric in TIMES {
            if let Some(times) = self.histograms.get(&metric.code()) {
                kept.set_times(metric, times);
            }
        }
        kept
    }
}
