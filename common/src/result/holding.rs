//! What a cell shows about a load that goes on for hours. Searches, plans and comparisons all ask here.

use super::{Cell, Outcome, Phase, Status, Workload};
use crate::slo::Slo;

impl Cell {
    /// Its load could go on: no backlog grew, in the server or behind the cap, and no stream waited unseen.
    pub fn kept_up(&self) -> bool {
        !self.has_fault("backlog")
            && self.requests.is_none_or(|requests| {
                requests.held_back == 0 && requests.delayed <= requests.started / 2
            })
            && !self.hides_a_queue()
    }

    /// Any number of streams meets an SLO that sets no limit on waiting, since the server serves a few and keeps the rest.
    fn hides_a_queue(&self) -> bool {
        let limits_waiting =
            |clause: &str| Slo::parse(clause).is_ok_and(|slo| slo.limits_waiting());
        self.phase == Phase::Decode
            && (self.has_fault("queue") || self.has_fault("quota"))
            && !self
                .slo
                .iter()
                .any(|objective| limits_waiting(&objective.clause))
    }

    /// False if it was so short that the server may have absorbed its rate as a burst.
    pub fn shows_its_rate(&self) -> bool {
        let Some(rate) = self.rate_per_s else {
            return true;
        };
        let has_no_backlog = self
            .checks
            .iter()
            .any(|check| check.name == "backlog" && check.outcome == Outcome::Pass);
        // Only a timed cell has an offered rate.
        self.offered_requests_per_s.is_some() && has_no_backlog
            || self
                .requests_per_s
                .is_none_or(|served| served >= 0.9 * self.offered_requests_per_s.unwrap_or(rate))
    }

    /// The agents or their cap set its limit, and not the server.
    pub fn met_the_fleets_limit(&self) -> bool {
        self.status == Status::ClientLimited
            || self.has_fault("fleet")
            || self.has_fault("in_flight") && !self.has_fault("queue")
    }

    /// The factor by which the rate that holds for long may lie beyond this cell's, whether it passed or failed.
    ///
    /// It is three standard errors of the number of arrivals. Two are too few, because misses come in bursts.
    pub fn luck(&self, workload: &Workload) -> f64 {
        let shape = match workload
            .arrival
            .as_deref()
            .filter(|_| self.phase == Phase::Rate)
        {
            None | Some("constant") => return 1.0,
            Some(arrival) => arrival
                .strip_prefix("gamma:")
                .and_then(|shape| shape.parse().ok())
                .unwrap_or(1.0),
        };
        self.requests.map_or(1.0, |requests| {
            1.0 + 3.0 / (shape * requests.started.max(1) as f64).sqrt()
        })
    }
}
