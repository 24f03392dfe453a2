//! Times that moved during a window in which the load didn't.

use tokenswarm_common::histogram::Times;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Statistic, Summary};
use tokenswarm_common::units::figure;
use tokenswarm_stats::{BATCHES, Trend, trend};

use super::evidence::Evidence;
use crate::plan::Regime;

/// The medians of the last two fifths must both differ from those of the first two by this factor,
/// and by more than twice their intervals, which take the requests for independent.
const LEAST_FACTOR: f64 = 1.2;
/// A smaller change comes and goes with the hosts' scheduling.
const LEAST_CHANGE_MS: f64 = 2.0;
const LEAST_REQUESTS_A_FIFTH: u64 = 20;
/// A warm stream gives one time between tokens a second.
const LEAST_WARM_FIFTH_S: u32 = 4;

pub(super) fn notes(evidence: &Evidence) -> Vec<String> {
    if evidence.regime == Regime::Finite {
        return Vec::new();
    }
    let watched: &[_] = if evidence.has_whole_replies() {
        &[(Metric::Latency, "latency")]
    } else {
        &[(Metric::Ttft, "TTFT"), (Metric::Tpot, "TPOT")]
    };
    let notes: Vec<_> = watched
        .iter()
        .filter_map(|(metric, name)| note(name, &evidence.in_batches(*metric)))
        .collect();
    if notes.is_empty() && evidence.plan.workload.is_warm() {
        return Vec::from_iter(of_warm_streams(evidence));
    }
    notes
}

/// Their few long replies tell nothing of the window's parts, but the timeline does.
fn of_warm_streams(evidence: &Evidence) -> Option<String> {
    let timeline = &evidence.measured.timeline;
    let fifth_s = evidence.length_s() as u32 / BATCHES as u32;
    if fifth_s < LEAST_WARM_FIFTH_S {
        return None;
    }

    let median = |fifth: u32| {
        let tpot = timeline
            .between(fifth * fifth_s, (fifth + 1) * fifth_s)
            .tpot?;
        Some(Times::from(&tpot).quantile_ms(0.5))
    };
    let medians = (0..BATCHES as u32)
        .map(median)
        .collect::<Option<Vec<_>>>()?;
    let moved = trend(&medians, |high, low| is_far_above(*high, *low))?;
    Some(sentence("TPOT", moved, medians[0], medians[BATCHES - 1]))
}

fn note(name: &str, fifths: &[Summary]) -> Option<String> {
    let moved = trend(fifths, is_above)?;
    Some(sentence(
        name,
        moved,
        fifths[0].p50?,
        fifths[BATCHES - 1].p50?,
    ))
}

fn sentence(name: &str, moved: Trend, first_ms: f64, last_ms: f64) -> String {
    let moved = match moved {
        Trend::Rose => "rose",
        Trend::Fell => "fell",
    };
    format!(
        "Drift: the median {name} {moved} from {} to {} ms between the start and the end \
             of the window, under the same load.",
        figure(first_ms),
        figure(last_ms)
    )
}

fn is_far_above(high_ms: f64, low_ms: f64) -> bool {
    high_ms > (low_ms * LEAST_FACTOR).max(low_ms + LEAST_CHANGE_MS)
}

fn is_above(high: &Summary, low: &Summary) -> bool {
    let are_apart = high
        .interval(Statistic::P50)
        .zip(low.interval(Statistic::P50))
        .is_some_and(|(high, low)| {
            high.low - low.high > (high.high - high.low + low.high - low.low) / 2.0
        });
    let are_enough = high.count.min(low.count) >= LEAST_REQUESTS_A_FIFTH;
    are_apart
        && are_enough
        && high
            .p50
            .zip(low.p50)
            .is_some_and(|(high, low)| is_far_above(high, low))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each fifth has 100 requests, spread evenly over ±20% of its median.
    fn fifths(medians_ms: [u64; 5]) -> Vec<Summary> {
        let fifth = |median_ms: u64| {
            let mut times = tokenswarm_common::histogram::Times::default();
            for place in 1..=100 {
                times.record(median_ms * (800_000 + place * 4000));
            }
            times.summary().unwrap()
        };
        medians_ms.map(fifth).into()
    }

    #[test]
    fn a_lasting_change_is_drift_and_one_bad_stretch_is_not() {
        assert!(
            note("TTFT", &fifths([100, 110, 130, 150, 200]))
                .unwrap()
                .contains("rose from 100.0 to 200.0 ms")
        );
        assert!(
            note("TTFT", &fifths([200, 200, 100, 100, 100]))
                .unwrap()
                .contains("fell")
        );
        for steady in [
            [100, 100, 100, 100, 500],
            [100, 105, 110, 112, 115],
            [1, 1, 2, 2, 2],
        ] {
            assert_eq!(note("TTFT", &fifths(steady)), None);
        }
    }
}
