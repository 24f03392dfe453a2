//! The measured requests, by when they ended. Intervals come from the differences between these.

use std::collections::BTreeMap;

use tokenswarm_common::tally::{Attainment, Histogram, Interval, Merge};
use tokenswarm_stats::BATCHES;

/// Beyond this many, neighbours are merged, so that a long cell takes no more memory.
const MOST_SLICES: usize = 128;

#[derive(Clone, Debug, Default)]
pub(crate) struct Slice {
    /// By metric.
    pub(crate) histograms: BTreeMap<i32, Histogram>,
    /// Of the whole SLO.
    pub(crate) attainment: Attainment,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Slices {
    /// Each covers 2 to this power seconds.
    doublings: u32,
    slices: BTreeMap<u32, Slice>,
}

impl Merge for Slice {
    fn merge(&mut self, other: &Self) {
        Merge::merge(&mut self.histograms, &other.histograms);
        self.attainment.merge(&other.attainment);
    }
}

impl Slices {
    pub(super) fn add(&mut self, interval: &Interval) {
        for series in interval.series.values() {
            let counts = series.counts.unwrap_or_default();
            let slice = self
                .slices
                .entry(interval.index >> self.doublings)
                .or_default();
            Merge::merge(&mut slice.histograms, &series.histograms);
            slice.attainment.merge(&Attainment {
                met: counts.slo_met,
                missed: counts.slo_missed,
            });
        }
        if self.slices.len() > MOST_SLICES {
            self.doublings += 1;
            for (place, slice) in std::mem::take(&mut self.slices) {
                self.slices.entry(place / 2).or_default().merge(&slice);
            }
        }
    }

    /// A part of them in up to five batches of about equal size, in the order of time.
    pub(crate) fn batches<T: Merge>(
        &self,
        part: impl Fn(&Slice) -> Option<&T>,
        size: impl Fn(&T) -> u64,
    ) -> Vec<T> {
        let parts = || self.slices.values().filter_map(&part);
        let all: u64 = parts().map(&size).sum();
        let mut batches: Vec<T> = (0..BATCHES).map(|_| T::default()).collect();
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
