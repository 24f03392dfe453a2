//! How long a steady-state load needs to become steady, and to be measured. Both follow from the planned
//! lengths and the server's pace: the requests that happen to have ended are the short ones.

use tokenswarm_common::slo::Slo;

use super::cell_key::Load;
use super::cell_plan::CellPlan;
use super::means::{Means, Pace};
use crate::plan::Regime;

/// A closed loop's warm-up, from when every stream has had a token. After one lifetime the streams'
/// first requests are gone; the rest is for the longest.
const CLOSED_WARMUP_LIFETIMES: f64 = 1.5;
/// An open loop fills up in one lifetime, and slows down as it does.
const OPEN_WARMUP_LIFETIMES: f64 = 2.0;
/// So that each of the batches behind an interval is longer than the load's memory.
const OPEN_LIFETIMES: f64 = 8.0;
/// A closed loop has no queue that would remember for longer than its requests last.
const CLOSED_LIFETIMES: f64 = 4.0;
/// Streams of one size repeat themselves, so there is less to average.
const ONE_SIZE_LIFETIMES: f64 = 3.0;
/// Of one turn of an agent's session. Its context outlasts many turns.
const SESSION_LIFETIMES: f64 = 12.0;
/// Enough for a p90, with some to spare.
const LEAST_STREAMED_REQUESTS: f64 = 35.0;
const LEAST_ARRIVALS: f64 = 45.0;
/// The number of random arrivals is planned with this many standard deviations to spare.
const SPARE_DEVIATIONS: f64 = 3.0;
/// A window grows to no more than this, unless that is under the fewest lifetimes that give an
/// interval at all.
pub(crate) const LONGEST_WINDOW_S: f64 = 600.0;
/// Or unless a window of up to this holds the requests that its SLO takes.
const LONGEST_SLO_WINDOW_S: f64 = 1200.0;
const FEWEST_LIFETIMES: f64 = 3.0;
/// The rarer a percentile, the more of the load's ups and downs a window must hold to have seen it.
const LIFETIMES_FOR_P99: f64 = 12.0;
const LIFETIMES_FOR_P95: f64 = 3.0;
/// A lifetime can only be guessed beforehand.
const SPARE_LIFETIMES: f64 = 1.3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizing {
    pub(crate) load: Load,
    pub(crate) means: Means,
    /// What the SLO's percentiles need.
    slo_requests: f64,
    slo_lifetimes: f64,
    has_one_size: bool,
    pub(crate) regime: Regime,
}

/// The lifetimes that a window must hold for a percentile.
pub(crate) fn lifetimes_for(plan: &CellPlan, quantile: f64) -> f64 {
    if !plan.is_random() || quantile <= 0.9 {
        0.0
    } else if quantile <= 0.95 {
        LIFETIMES_FOR_P95
    } else {
        LIFETIMES_FOR_P99
    }
}

impl Sizing {
    pub(crate) fn of(plan: &CellPlan) -> Self {
        let slo = plan.rules.slo.as_ref();
        let with_spare = |(class, slo): &(_, Slo)| {
            let needed = slo.requests_needed() as f64;
            (needed + SPARE_DEVIATIONS * needed.sqrt()) / plan.share_of(*class)
        };
        let shares = slo
            .iter()
            .flat_map(|slo| &slo.clauses)
            .map(|clause| clause.share);
        Self {
            load: plan.load,
            means: plan.means,
            slo_requests: plan.slos().iter().map(with_spare).fold(0.0, f64::max),
            slo_lifetimes: SPARE_LIFETIMES * lifetimes_for(plan, shares.fold(0.0, f64::max)),
            has_one_size: !plan.is_random(),
            regime: plan.regime(),
        }
    }

    #[cfg(test)]
    pub(crate) fn without_slo(load: Load, means: Means) -> Self {
        Self {
            load,
            means,
            slo_requests: 0.0,
            slo_lifetimes: 0.0,
            has_one_size: false,
            regime: if load.is_open() {
                Regime::SteadyOpen
            } else {
                Regime::SteadyClosed
            },
        }
    }

    pub(crate) fn warmup_s(&self, pace: Pace) -> f64 {
        let lifetimes = if self.load.is_open() {
            OPEN_WARMUP_LIFETIMES
        } else {
            CLOSED_WARMUP_LIFETIMES
        };
        lifetimes * self.means.lifetime_s(pace)
    }

    /// For a cell whose duration the user left open.
    pub(crate) fn window_s(&self, pace: Pace) -> f64 {
        let lifetime_s = self.means.lifetime_s(pace);
        let lifetimes = match self.regime {
            Regime::Sessions => SESSION_LIFETIMES,
            _ if self.has_one_size => ONE_SIZE_LIFETIMES,
            Regime::SteadyOpen => OPEN_LIFETIMES,
            _ => CLOSED_LIFETIMES,
        };
        let least_requests = if self.load.is_open() {
            LEAST_ARRIVALS
        } else {
            LEAST_STREAMED_REQUESTS
        };
        let for_slo_s = self.slo_window_s(pace);
        let wanted_s = (lifetimes * lifetime_s)
            .max(least_requests / self.requests_per_s(pace))
            .max(for_slo_s);
        let longest_s = if for_slo_s <= LONGEST_SLO_WINDOW_S {
            LONGEST_WINDOW_S.max(for_slo_s)
        } else {
            LONGEST_WINDOW_S
        };
        wanted_s.min(longest_s.max(FEWEST_LIFETIMES * lifetime_s))
    }

    /// The shortest that can decide the SLO.
    pub(crate) fn slo_window_s(&self, pace: Pace) -> f64 {
        self.slo_requests_s(pace)
            .max(self.slo_lifetimes * self.means.lifetime_s(pace))
    }

    /// The shortest that has the requests for it.
    pub(crate) fn slo_requests_s(&self, pace: Pace) -> f64 {
        self.slo_requests / self.requests_per_s(pace)
    }

    pub(crate) fn requests_per_s(&self, pace: Pace) -> f64 {
        match self.load {
            Load::Rate(rate) => rate,
            load => f64::from(load.streams()) / self.means.cycle_s(pace),
        }
    }
}
