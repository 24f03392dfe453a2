//! Were as many requests open as was asked, by our count and by the server's?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::tally::held;
use tokenswarm_common::units::{figure, seconds};
use tokenswarm_stats::median;

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::{Evidence, MIN_GAUGE_READINGS};

/// With fewer of its streams open, a cell measures a lower concurrency than its label's.
const MIN_OPEN_SHARE: f64 = 0.95;
/// A server's gauge lags, so it may show only this share of our streams, less a part of one.
const MIN_HELD_SHARE: f64 = 0.75;
const HELD_SLACK: f64 = 0.75;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let asked = f64::from(evidence.streams);
    let of_asked = if evidence.is_open() || evidence.plan.workload.plays().is_some() {
        String::new()
    } else {
        format!(" of {asked}")
    };
    let mut found = format!(
        "{}{of_asked} requests were open on average",
        figure(evidence.mean_open())
    );

    // A cell of a number of requests ramps and drains. Time lost in the agents is theirs to answer
    // for.
    let busy_s = seconds(evidence.in_window().open_ns) + seconds(evidence.counts.turnaround_ns);
    let must_stay_open = evidence.is_timed() && evidence.has_constant_streams();
    if must_stay_open && busy_s / evidence.length_s() < MIN_OPEN_SHARE * asked {
        return Fail(
            Suspect,
            format!(
                "only {found}. The rest were connecting, or pausing after a failure: raise \
                 --max-tokens, or mend the failures."
            ),
        );
    }

    let counts = both_counts(evidence);
    if counts.len() >= MIN_GAUGE_READINGS
        && let Some(theirs) = median(counts.iter().map(|count| count.theirs))
    {
        found += &format!(", and the server held {theirs}");
        let too_few = counts
            .iter()
            .filter(|count| count.theirs < MIN_HELD_SHARE * count.ours - HELD_SLACK)
            .count();
        let in_over_two_thirds = too_few * 3 > counts.len() * 2;
        if in_over_two_thirds {
            return Fail(
                Suspect,
                format!(
                    "{found}. Its metrics may cover only some of the workers: name them all with \
                     --metrics-url."
                ),
            );
        }
    }
    Pass(found)
}

/// Requests at one reading.
struct Count {
    /// Requests that the server held.
    theirs: f64,
    /// Requests that it must have held, since they got tokens on both sides of the reading.
    ours: f64,
}

fn both_counts(evidence: &Evidence) -> Vec<Count> {
    let decoding = |at: u32| {
        let second = evidence.second(at);
        seconds(second.open_ns.saturating_sub(second.waiting_ns))
    };
    let delay_s = evidence.metrics_delay_s();
    let mut counts = Vec::new();
    for reading in evidence.readings_in_window() {
        let at = reading.at_s as u32;
        // Metrics that are late may still be from before the load.
        if let Some(theirs) = held(&reading.value)
            && (delay_s == 0 || at > delay_s)
        {
            counts.push(Count {
                theirs,
                ours: (at.saturating_sub(1 + delay_s)..=at)
                    .map(decoding)
                    .fold(f64::MAX, f64::min),
            });
        }
    }
    counts
}
