//! Did the server keep up with an open loop?
//!
//! What it can't serve stays open, so a backlog is a rise in the open requests that goes on. The
//! window is cut into fifths, and both of the last two must hold more than both of the first two.
//! Random arrivals give such rises too, so it must also be more than their chance can pile up.

use std::ops::Range;

use tokenswarm_common::cause::Cause;
use tokenswarm_common::result::Status::Saturated;
use tokenswarm_common::tally::{AFTER_WINDOW, Second};
use tokenswarm_common::units::{figure, seconds};
use tokenswarm_stats::{BATCHES, batch_means};

use super::case::Finding::{Fail, NotMeasured, Pass, Unclear, Withholds};
use super::case::{Case, Finding, Touches};
use crate::analyze::evidence::{Evidence, share};
use crate::analyze::settling::Settling;
use crate::plan::Load;

/// Fewer requests than this that were never served move no percentile up to p95.
const MAX_UNSERVED_SHARE: f64 = 0.05;
/// A stopped cell had a backlog if so many still waited, and they took this many idle TTFTs to arrive.
const MAX_WAITING_SHARE: f64 = 0.25;
const LONG_WAIT_TTFTS: f64 = 5.0;
/// A mean wait needs this many requests in each fifth.
const MIN_REQUESTS_A_FIFTH: f64 = 2.0;
/// The last two fifths must exceed the first two by this factor.
const GROWTH: f64 = 1.2;
/// A smaller overload is within the tolerance of the rate.
const MIN_OVERLOAD: f64 = 0.02;
/// A smaller rise of the wait comes and goes with the server's batching.
const MIN_WAIT_RISE_S: f64 = 0.25;
/// Without a backlog, the open requests are a Poisson count. A rise must be this many
/// standard deviations of the difference of two such counts, and a few requests more.
const OPEN_DEVIATIONS: f64 = 3.0;
const OPEN_SLACK: f64 = 2.0;
/// Of the work that arrives in the window. A rise of fewer may be one long burst.
const BURST_DEVIATIONS: f64 = 1.0;
/// A rise of over this part of such a burst may be either.
const UNCLEAR_BURSTS: f64 = 0.6;

type Fifths = [f64; BATCHES];

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let unserved = evidence.given_up()
        + evidence.counts.held_back
        + evidence.failures(Cause::FirstTokenTimeout);
    let planned = evidence.planned();
    if share(unserved, planned) > MAX_UNSERVED_SHARE {
        return overloaded(
            evidence,
            &format!("{unserved} of {planned} requests were never served"),
        );
    }
    // A stop hides how long the last requests would have waited.
    let waiting = evidence
        .measured
        .partial
        .map_or(0, |partial| partial.waiting);
    let idle_s = seconds(evidence.total.shortest_ttft_ns.unwrap_or(u64::MAX)).max(1.0);
    let waiting_share = share(waiting, planned);
    if waiting_share > MAX_WAITING_SHARE
        && waiting_share * evidence.length_s() > LONG_WAIT_TTFTS * idle_s
    {
        return overloaded(
            evidence,
            &format!("{waiting} of {planned} requests still waited when it was stopped"),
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
    // The requests that a stop cut off would have waited for longer.
    let at_least = if evidence.is_partial() {
        "at least "
    } else {
        ""
    };
    let found = format!(
        "the mean wait for a first token went from {} to {at_least}{} s, and the open \
         requests from {} to {}",
        figure(trend.waits_s[0]),
        figure(trend.waits_s[BATCHES - 1]),
        figure(trend.open[0]),
        figure(trend.open[BATCHES - 1])
    );

    // Open requests also rise while the load builds up, for as long as a request lasts.
    let first_fifth = 1.0 / BATCHES as f64;
    let has_built_up =
        Settling::of(evidence).is_some_and(|settling| settling.early_share <= first_fifth);
    let by_waits = trend.rise_by_waits();
    let by_open = trend.rise_of_open_requests();
    let rise = by_waits.max(if has_built_up { by_open } else { 0.0 });
    let burst = burst(evidence, trend.arrivals());
    if rise > burst {
        overloaded(evidence, &found)
    } else if rise > UNCLEAR_BURSTS * burst && evidence.regime.is_steady() {
        Unclear(
            Touches::Waits,
            format!("{found}, which may be a burst or a backlog. Raise --duration."),
        )
    } else if by_open > 0.0 && matches!(evidence.plan.load, Load::Rate(_)) {
        NotMeasured(format!(
            "{found}, in a cell too short to tell a backlog from its ramp"
        ))
    } else {
        Pass(found)
    }
}

/// Of one class beside another's backlog: neither its waits nor its requests' lives grow beyond their chance.
pub(super) fn is_spared(evidence: &Evidence) -> bool {
    let Some(trend) = Trend::of(evidence) else {
        return false;
    };
    let lives_s: Fifths = std::array::from_fn(|fifth| trend.open[fifth] / trend.rates[fifth]);
    let (Some(waits_s), Some(lives_s)) = (with_both_ends(trend.waits_s), with_both_ends(lives_s))
    else {
        return false;
    };
    // The lengths vary, and so does the share of the requests that lie across a fifth's edges.
    let life_s = lives_s[0].max(lives_s[1]);
    let variation = evidence.plan.means.output_variation() + (life_s / trend.fifth_s).min(1.0);
    let by_chance_s =
        OPEN_DEVIATIONS * life_s * (2.0 * variation / (trend.rate() * trend.fifth_s)).sqrt();
    rise_beyond(waits_s, MIN_WAIT_RISE_S) + rise_beyond(lives_s, by_chance_s) == 0.0
}

/// Of the first two fifths and the last two, one without a request takes the other's mean.
fn with_both_ends([first, second, third, fourth, last]: Fifths) -> Option<Fifths> {
    let or = |own: f64, other: f64| [own, other].into_iter().find(|mean| mean.is_finite());
    Some([
        or(first, second)?,
        or(second, first)?,
        third,
        or(fourth, last)?,
        or(last, fourth)?,
    ])
}

/// A replay's waits, or those of a number of requests, are their run's. A steady-state load's never
/// settle.
fn overloaded(evidence: &Evidence, found: &str) -> Finding {
    if !evidence.plan.rules.stages.is_empty() {
        return Fail(
            Saturated,
            format!("{found}, so the server fell behind these stages. The timeline shows when."),
        );
    }
    let detail = format!(
        "{found}, so the server can't hold this rate, and its latencies depend on the cell's \
         length. Lower the rate."
    );
    if evidence.regime.is_steady() {
        Withholds(Saturated, Touches::Waits, detail)
    } else {
        Fail(Saturated, detail)
    }
}

/// The requests that chance can pile up among so many arrivals. A trace's bursts are its own.
fn burst(evidence: &Evidence, arrivals: f64) -> f64 {
    let plan = &evidence.plan;
    if matches!(plan.load, Load::Replay { .. }) {
        return 0.0;
    }
    let variation = plan.arrival_variation()
        + plan
            .means
            .output_variation()
            .max(plan.means.prompt_variation());
    BURST_DEVIATIONS * (variation * arrivals * plan.means.turns()).sqrt()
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

    fn rate(&self) -> f64 {
        self.rates.iter().sum::<f64>() / BATCHES as f64
    }

    /// From the middle of the first fifth to the middle of the last.
    fn arrivals(&self) -> f64 {
        self.rate() * (BATCHES - 1) as f64 * self.fifth_s
    }

    /// In requests that wait, by Little's law. 0 if it is too small to matter.
    fn rise_by_waits(&self) -> f64 {
        let least = (MIN_WAIT_RISE_S * self.rate()).max(MIN_OVERLOAD * self.arrivals());
        rise_beyond(self.waits_s.map(|wait_s| wait_s * self.rate()), least)
    }

    /// For a server that admits everything, and gets slower.
    fn rise_of_open_requests(&self) -> f64 {
        let by_chance =
            OPEN_DEVIATIONS * (self.open[0] + self.open[BATCHES - 1]).sqrt() + OPEN_SLACK;
        rise_beyond(self.open, by_chance.max(MIN_OVERLOAD * self.arrivals()))
    }
}

fn rise_beyond([first, second, _, fourth, last]: Fifths, least: f64) -> f64 {
    let goes_on = fourth.min(last) > first.max(second) * GROWTH;
    if goes_on && last - first > least {
        last - first
    } else {
        0.0
    }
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
