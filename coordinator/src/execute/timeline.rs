//! The measured requests, by when they began. Times are whole seconds since the window's start.

use std::collections::BTreeMap;

use tokenswarm_common::sparse::coarse;
use tokenswarm_common::tally::{Attainment, Interval, Merge, Moment};

/// Beyond this many, neighbours are merged, so that a long cell takes no more room.
const MOST_BINS: u32 = 512;

#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    /// Each bin covers 2 to this power seconds.
    doublings: u32,
    bins: BTreeMap<u32, Moment>,
    /// By the second, so that a recovery's time is exact however long the cell.
    pub(crate) attainment: BTreeMap<u32, Attainment>,
    stage_starts_s: Vec<u32>,
    /// By their places.
    pub(crate) stages: BTreeMap<usize, Moment>,
}

impl Timeline {
    pub(super) fn new(stage_starts_s: Vec<u32>) -> Self {
        Self {
            stage_starts_s,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, interval: &Interval) {
        for (second, moment) in &interval.moments {
            self.make_room_for(*second);
            let light = Moment {
                ttft: moment.ttft.as_ref().map(coarse),
                tpot: moment.tpot.as_ref().map(coarse),
                latency: moment.latency.as_ref().map(coarse),
                ..*moment
            };
            self.bins
                .entry(second >> self.doublings)
                .or_default()
                .merge(&light);
            if let Some(slo) = &moment.slo {
                self.attainment.entry(*second).or_default().merge(slo);
            }
            // A step begins when the next stage does, and so gets nothing.
            let begun = self
                .stage_starts_s
                .partition_point(|start_s| start_s <= second);
            if let Some(place) = begun.checked_sub(1) {
                self.stages.entry(place).or_default().merge(moment);
            }
        }
    }

    fn make_room_for(&mut self, second: u32) {
        while second >> self.doublings >= MOST_BINS {
            self.doublings += 1;
            for (place, bin) in std::mem::take(&mut self.bins) {
                self.bins.entry(place / 2).or_default().merge(&bin);
            }
        }
    }

    /// The seconds that each bin covers, in a window of this length.
    pub(crate) fn width_s(&self, length_s: u32) -> u32 {
        length_s
            .div_ceil(MOST_BINS)
            .next_power_of_two()
            .max(1 << self.doublings)
    }

    /// Of the bins that begin in this time.
    pub(crate) fn between(&self, start_s: u32, end_s: u32) -> Moment {
        let width_s = 1 << self.doublings;
        Moment::total(
            self.bins
                .range(start_s.div_ceil(width_s)..end_s.div_ceil(width_s))
                .map(|(_, bin)| bin),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_fits_in_the_bins_and_no_request_is_lost_or_moved() {
        const WEEK_S: u32 = 7 * 24 * 3600;
        let mut timeline = Timeline::new(vec![0, 1000, 1000]);
        for second in (0..WEEK_S).step_by(16) {
            let moment = Moment {
                begun: 1,
                ..Moment::default()
            };
            timeline.add(&Interval {
                moments: [(second, moment)].into(),
                ..Interval::default()
            });
        }
        assert!(timeline.bins.len() <= 512);
        assert_eq!(timeline.width_s(WEEK_S), 2048);
        assert_eq!(timeline.between(2048, 4096).begun, 128);
        assert_eq!(timeline.between(0, WEEK_S).begun, 37_800);
        let by_stage: Vec<_> = timeline
            .stages
            .iter()
            .map(|(place, stage)| (*place, stage.begun))
            .collect();
        assert_eq!(by_stage, [(0, 63), (2, 37_800 - 63)]);
    }
}
