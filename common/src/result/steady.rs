//! What a cell shows about a load that goes on for hours. Searches, plans and comparisons all ask
//! here.

use super::cell::{Cell, Phase};
use super::verdict::Status;
use super::workload::Workload;
use crate::check::CheckId;
use crate::traffic::Gaps;

/// A server that ends this share of the offered requests has kept up. The rest is the window's
/// edges.
pub const KEPT_UP_SHARE: f64 = 0.9;
/// Of the number of arrivals. Two are too few, because misses come in bursts.
const STANDARD_ERRORS: f64 = 3.0;

impl Cell {
    /// Its load could go on: no backlog grew, in the server or behind the cap, and no stream waited
    /// unseen.
    pub fn kept_up(&self) -> bool {
        let was_capped = self.requests.is_some_and(|requests| {
            requests.held_back > 0 || requests.delayed > requests.started / 2
        });
        !self.has_fault(CheckId::Backlog)
            && !was_capped
            && !self.hides_a_queue()
            && self.tenants().iter().all(Self::kept_up)
    }

    /// At most 1% of its requests.
    pub fn has_lost_few(&self) -> bool {
        let requests = self.requests.unwrap_or_default();
        requests.lost() * 100 <= requests.started
    }

    /// The classes without an SLO whose requests the server turned away.
    pub fn shed_tenants(&self) -> impl Iterator<Item = &Self> {
        self.tenants()
            .iter()
            .filter(|class| class.slo.is_empty() && !class.has_lost_few())
    }

    /// Any number of streams meets an SLO that sets no limit on waiting, since the server serves a
    /// few and keeps the rest.
    fn hides_a_queue(&self) -> bool {
        let has_queue = self.has_fault(CheckId::Queue) || self.has_fault(CheckId::Quota);
        let limits_waiting = self.clauses().any(|clause| {
            clause
                .limit
                .is_some_and(|limit| limit.time.includes_waiting())
        });
        self.phase == Phase::Decode && has_queue && !limits_waiting
    }

    /// False if it was so short that the server may have absorbed its rate as a burst.
    pub fn shows_its_rate(&self) -> bool {
        let Some(rate) = self.rate_per_s else {
            return true;
        };
        // Only a timed cell has an offered rate.
        if self.offered_requests_per_s.is_some() && self.has_passed(CheckId::Backlog) {
            return true;
        }
        let offered = self.offered_requests_per_s.unwrap_or(rate);
        let served = match (self.offered_requests_per_s, self.requests, self.measured_s) {
            (None, Some(requests), Some(seconds)) => Some(requests.completed as f64 / seconds),
            _ => self.requests_per_s,
        };
        served.is_none_or(|served| served >= KEPT_UP_SHARE * offered)
    }

    /// The agents or their cap set its limit, and not the server.
    pub fn met_the_fleets_limit(&self) -> bool {
        let met_the_cap = self.has_fault(CheckId::InFlight) && !self.has_fault(CheckId::Queue);
        self.status == Status::ClientLimited || self.has_fault(CheckId::Fleet) || met_the_cap
    }

    /// Random arrivals make a cell's load differ from its rate. The rate that holds for long may
    /// lie beyond this cell's by this factor, whether it passed or failed.
    pub fn sampling_factor(&self, workload: &Workload) -> f64 {
        match (self.phase, workload.gaps(), self.requests) {
            (Phase::Rate, Some(Gaps::Gamma(shape)), Some(requests)) => {
                1.0 + STANDARD_ERRORS / (shape * requests.started.max(1) as f64).sqrt()
            }
            _ => 1.0,
        }
    }
}
