//! When the SLO was missed. A request counts in the second in which it was planned or sent.
//!
//! An SLO allows some misses, and a healthy load has a few in most minutes. So a stretch is made of
//! seconds that have far more, and must as a whole have more than chance would give.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::result::Stretch;
use tokenswarm_common::tally::{Attainment, Merge};

/// In a bad second, the share of misses is this much above what the SLO allows.
const EXCESS_SHARE: f64 = 0.1;
/// The SLO holds again after this long without a bad second, if that time had so many requests.
const QUIET_S: u32 = 5;
const QUIET_REQUESTS: u64 = 3;
/// A stretch has at least this many misses, and this many standard deviations more than are
/// allowed.
const LEAST_MISSES: u64 = 3;
const DEVIATIONS: f64 = 4.0;
const MOST_KEPT: usize = 100;

/// `allowed` is the share of requests that may miss.
pub(super) fn find(by_second: &BTreeMap<u32, Attainment>, allowed: f64) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    let mut open: Option<Stretch> = None;
    let mut since = Attainment::default();
    for (second, attainment) in by_second {
        let end_s = f64::from(*second) + 1.0;
        let judged = (attainment.met + attainment.missed) as f64;
        if open.is_none() {
            since = Attainment::default();
        }
        since.merge(attainment);
        if attainment.missed as f64 > (allowed + EXCESS_SHARE).min(1.0 - EXCESS_SHARE) * judged {
            let stretch = open.get_or_insert(Stretch {
                start_s: (*second).into(),
                ..Stretch::default()
            });
            stretch.end_s = end_s;
            stretch.requests_met += since.met;
            stretch.requests_missed += since.missed;
            stretch.recovered = false;
            since = Attainment::default();
        } else if let Some(stretch) = &mut open {
            // If the cell ends sooner, it is enough that its last requests met the SLO.
            stretch.recovered = since.met >= QUIET_REQUESTS;
            if stretch.recovered && end_s - stretch.end_s >= QUIET_S.into() {
                stretches.extend(open.take());
            }
        }
    }
    stretches.extend(open);
    stretches.retain(|stretch| is_beyond_chance(stretch, allowed));
    stretches
}

fn is_beyond_chance(stretch: &Stretch, allowed: f64) -> bool {
    let expected = allowed * (stretch.requests_met + stretch.requests_missed) as f64;
    let deviation = (expected * (1.0 - allowed).max(0.0)).sqrt();
    stretch.requests_missed >= LEAST_MISSES
        && stretch.requests_missed as f64 > expected + DEVIATIONS * deviation
}

/// They stay in the order of time.
pub(super) fn keep_the_longest(stretches: &mut Vec<Stretch>) {
    stretches.sort_by(|a, b| (b.end_s - b.start_s).total_cmp(&(a.end_s - a.start_s)));
    stretches.truncate(MOST_KEPT);
    stretches.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
}

pub(super) fn missed_s(stretches: &[Stretch], stage: &Range<f64>) -> f64 {
    let overlap_s = |stretch: &Stretch| {
        (stretch.end_s.min(stage.end) - stretch.start_s.max(stage.start)).max(0.0)
    };
    stretches
        .iter()
        .map(overlap_s)
        .fold(0.0, |sum, overlap_s| sum + overlap_s)
}

/// From a stage's end to the first second after its stretch in which requests met the SLO. None if
/// they never did, or if none came for so long that the SLO may have held much sooner.
///
/// A step has no requests of its own, so it answers for a stretch that begins just after it, in the
/// stage that ends at `next_end_s`.
pub(super) fn recovery_s(
    stretches: &[Stretch],
    by_second: &BTreeMap<u32, Attainment>,
    stage: &Range<f64>,
    next_end_s: f64,
) -> Option<f64> {
    let begun_before_s = if stage.is_empty() {
        next_end_s.min(stage.end + f64::from(QUIET_S))
    } else {
        stage.end
    };
    let Some(stretch) = stretches
        .iter()
        .rfind(|stretch| stretch.start_s < begun_before_s)
    else {
        return Some(0.0);
    };

    let (next_second, _) = by_second.range(stretch.end_s as u32..).next()?;
    let held_again_s = f64::from(*next_second);
    if held_again_s <= stage.end {
        return Some(0.0);
    }

    let was_watched = held_again_s - stretch.end_s <= QUIET_S.into();
    (stretch.recovered && was_watched).then_some(held_again_s - stage.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten requests a second, of which each digit missed. A dot is a second without any.
    fn seconds(misses: &str) -> BTreeMap<u32, Attainment> {
        let second = |(at, digit): (u32, char)| {
            let missed = u64::from(digit.to_digit(10)?);
            Some((
                at,
                Attainment {
                    met: 10 - missed,
                    missed,
                },
            ))
        };
        (0..).zip(misses.chars()).filter_map(second).collect()
    }

    fn of(misses: &str) -> Vec<Stretch> {
        find(&seconds(misses), 0.01)
    }

    fn recovery(misses: &str, stage: Range<f64>, next_end_s: f64) -> Option<f64> {
        recovery_s(&of(misses), &seconds(misses), &stage, next_end_s)
    }

    fn spans(misses: &str) -> Vec<(f64, f64, bool)> {
        of(misses)
            .iter()
            .map(|stretch| (stretch.start_s, stretch.end_s, stretch.recovered))
            .collect()
    }

    #[test]
    fn a_stretch_outlasts_a_lull_and_ends_after_a_quiet_time() {
        assert_eq!(
            spans("0099009900000990"),
            [(2.0, 8.0, true), (13.0, 15.0, true)]
        );
        assert_eq!(spans("000990099"), [(3.0, 9.0, false)]);
        let stretch = of("0199019100000")[0];
        assert_eq!((stretch.requests_met, stretch.requests_missed), (22, 28));
    }

    #[test]
    fn scattered_misses_are_no_stretch() {
        assert_eq!(spans("0100102000001001"), []);
    }

    #[test]
    fn recovery_counts_from_the_stages_end() {
        let misses = "00009999990000000099";
        let recoveries = [0.0..4.0, 4.0..4.0, 4.0..7.0, 7.0..15.0, 15.0..19.0]
            .map(|stage| recovery(misses, stage, 20.0));
        assert_eq!(
            recoveries,
            [Some(0.0), Some(6.0), Some(3.0), Some(0.0), None]
        );
        assert_eq!(missed_s(&of(misses), &(7.0..19.0)), 4.0);
    }

    #[test]
    fn a_recovery_is_seen_by_a_request_that_meets_the_slo() {
        assert_eq!(recovery("009999...000000", 2.0..6.0, 15.0), Some(3.0));
        assert_eq!(recovery("009999..........000000", 2.0..6.0, 16.0), None);
    }

    #[test]
    fn a_step_answers_only_for_the_stage_that_it_begins() {
        assert_eq!(recovery("00099990000000", 0.0..0.0, 3.0), Some(0.0));
    }
}
