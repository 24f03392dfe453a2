//! Did the server keep up with an open loop?
//!
//! A backlog shows as waits that grow or, where the server admits everything, as ever more open
//! requests. The window is cut into fifths, and both of the last two must exceed both of the first
//! two. One burst can't do that.

use std::ops::Range;

use tokenswarm_common::result::Status::Saturated;
use tokenswarm_common::statistics::{BATCHES, batch_means};
use tokenswarm_common::tally::{AFTER_WINDOW, Second};
use tokenswarm_common::units::{figure, seconds};

use super::case::Finding::{Fail, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::{Evidence, share};
use crate::plan::Load;

/// Fewer requests than this that were never served move no percentile up to p95.
const MAX_UNSERVED_SHARE: f64 = 0.05;
/// A mean wait needs this many requests in each fifth.
const MIN_REQUESTS_A_FIFTH: f64 = 2.0;
/// The late waits must exceed the early ones by this factor.
const WAIT_GROWTH: f64 = 1.2;
/// An overload of 2% adds this share of the time that passes to the wait. A smaller one is within
/// the tolerance of the rate.
const MIN_OVERLOAD_BY_WAITS: f64 = 0.02;
/// A smaller rise comes and goes with the server's batching.
const MIN_WAIT_RISE_S: f64 = 0.25;
/// A backlog never shrinks, so no fifth's wait may be this many times the next one's.
const MAX_WAIT_DIP: f64 = 1.1;
/// Open requests swing more than waits do, so these two are stricter.
const OPEN_GROWTH: f64 = 1.3;
const MIN_OVERLOAD_BY_OPEN: f64 = 0.05;
/// Without a backlog, the open requests are a Poisson count. Their rise must be this many of its
/// standard deviations, and a few requests more.
const OPEN_DEVIATIONS: f64 = 3.0;
const OPEN_SLACK: f64 = 2.0;

type Fifths = [f64; BATCHES];

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let unserved = evidence.counts.unanswered + evidence.counts.held_back;
    let planned = evidence.planned();
    if share(unserved, planned) > MAX_UNSERVED_SHARE {
        return Fail(
            Saturated,
            format!(
                "{unserved} of {planned} requests were still waiting long after the window, so \
                 the server can't hold this rate. Lower it."
            ),
        );
    }

    let Some(trend) = Trend::of(evidence) else {
        return NotMeasured("requests were planned for under 5 s".into());
    };
    if trend
        .rates
        .iter()
        .any(|rate| rate * trend.fifth_s < MIN_REQUESTS_A_FIFTH)
    {
        return NotMeasured("a fifth of the window had under two requests".into());
    }
    let found = format!(
        "the mean wait for a first token went from {} to {} s, and the open requests from {} to {}",
        figure(trend.waits_s[0]),
        figure(trend.waits_s[BATCHES - 1]),
        figure(trend.open[0]),
        figure(trend.open[BATCHES - 1])
    );

    // Open requests also rise while the load builds up, for as long as a request lasts.
    let first_fifth_end = evidence.window.start + trend.fifth_s;
    let has_built_up = case
        .cell
        .latency_ms
        .as_ref()
        .is_some_and(|latency| first_fifth_end >= latency.mean / 1000.0);
    let piles_up = trend.open_requests_grow() && evidence.is_timed() && has_built_up;
    if trend.waits_grow() || piles_up {
        return Fail(
            Saturated,
            format!(
                "{found}, so the server can't hold this rate, and its latencies depend on the \
                 cell's length. Lower the rate."
            ),
        );
    }
    if trend.open_requests_grow() && matches!(evidence.plan.load, Load::Rate(_)) {
        return NotMeasured(format!(
            "{found}, in a cell too short to tell a backlog from its ramp"
        ));
    }
    Pass(found)
}

/// The means of each fifth of the time in which measured requests were planned.
struct Trend {
    fifth_s: f64,
    rates: Fifths,
    waits_s: Fifths,
    open: Fifths,
}

impl Trend {
    fn of(evidence: &Evidence) -> Option<Self> {
        let span = planned_span(evidence);
        let fifths = |value: fn(Second) -> f64| {
            let by_second: Vec<_> = span.clone().map(|at| value(evidence.second(at))).collect();
            batch_means(&by_second)
        };
        let rates = fifths(|second| second.planned as f64)?;
        let waited_s = fifths(|second| seconds(second.planned_wait_ns))?;
        Some(Self {
            fifth_s: span.len() as f64 / BATCHES as f64,
            rates,
            waits_s: std::array::from_fn(|fifth| waited_s[fifth] / rates[fifth]),
            open: fifths(|second| seconds(second.open_ns))?,
        })
    }

    /// From the middle of the first fifth to the middle of the last.
    fn elapsed_s(&self) -> f64 {
        (BATCHES - 1) as f64 * self.fifth_s
    }

    fn waits_grow(&self) -> bool {
        let least_rise = (MIN_OVERLOAD_BY_WAITS * self.elapsed_s()).max(MIN_WAIT_RISE_S);
        let never_dips = self
            .waits_s
            .is_sorted_by(|earlier, later| *earlier < later * MAX_WAIT_DIP);
        rises(self.waits_s, WAIT_GROWTH, least_rise) && never_dips
    }

    fn open_requests_grow(&self) -> bool {
        let by_overload = MIN_OVERLOAD_BY_OPEN * self.rates[BATCHES / 2] * self.elapsed_s();
        let by_chance = OPEN_DEVIATIONS * self.open[0].sqrt() + OPEN_SLACK;
        rises(self.open, OPEN_GROWTH, by_overload.max(by_chance))
    }
}

fn rises([first, second, _, fourth, last]: Fifths, factor: f64, least_rise: f64) -> bool {
    fourth.min(last) > first.max(second) * factor && last - first > least_rise
}

/// In whole seconds. A cell of a number of requests goes on after its last one was planned.
fn planned_span(evidence: &Evidence) -> Range<u32> {
    let start = evidence.window.start as u32;
    if evidence.is_timed() {
        return start..evidence.window.end as u32;
    }
    let last_planned = evidence
        .total
        .seconds
        .range(..AFTER_WINDOW)
        .rfind(|(_, second)| second.planned > 0);
    start..last_planned.map_or(0, |(at, _)| at + 1)
}
