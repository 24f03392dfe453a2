//! Times that moved during a window in which the load didn't.

use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Statistic, Summary};
use tokenswarm_common::units::figure;

use super::evidence::Evidence;

/// The medians of the last two fifths must both differ from those of the first two by this factor,
/// and by more than their intervals.
const LEAST_FACTOR: f64 = 1.2;
/// A smaller change comes and goes with the hosts' scheduling.
const LEAST_CHANGE_MS: f64 = 2.0;
const LEAST_REQUESTS_A_FIFTH: u64 = 20;

pub(super) fn notes(evidence: &Evidence) -> Vec<String> {
    let is_constant = evidence.plan.is_lasting() || evidence.is_timed() && !evidence.is_open();
    if !is_constant {
        return Vec::new();
    }
    [
        (Metric::Ttft, "TTFT"),
        (Metric::Tpot, "time between tokens"),
    ]
    .into_iter()
    .filter_map(|(metric, name)| note(name, &evidence.in_batches(metric)))
    .collect()
}

fn note(name: &str, fifths: &[Summary]) -> Option<String> {
    let [first, second, _, fourth, last] = fifths else {
        return None;
    };
    let all_above = |highs: [&Summary; 2], lows: [&Summary; 2]| {
        highs
            .iter()
            .all(|high| lows.iter().all(|low| is_above(high, low)))
    };
    let moved = if all_above([fourth, last], [first, second]) {
        "rose"
    } else if all_above([first, second], [fourth, last]) {
        "fell"
    } else {
        return None;
    };
    Some(format!(
        "Drift: the median {name} {moved} from {} to {} ms between the start and the end \
             of the window, under the same load.",
        figure(first.p50),
        figure(last.p50)
    ))
}

fn is_above(high: &Summary, low: &Summary) -> bool {
    let are_apart = high
        .interval(Statistic::P50)
        .zip(low.interval(Statistic::P50))
        .is_some_and(|(high, low)| high.low > low.high);
    let are_enough = high.count.min(low.count) >= LEAST_REQUESTS_A_FIFTH;
    are_apart && are_enough && high.p50 > (low.p50 * LEAST_FACTOR).max(low.p50 + LEAST_CHANGE_MS)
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
