//! What one cell of a search showed.

use tokenswarm_common::lasting::KEPT_UP_SHARE;
use tokenswarm_common::result::{Cell, Status, Workload};
use tokenswarm_common::slo::Slo;

/// Fewer completed requests than this give no rate worth steering by.
const LEAST_COMPLETED: f64 = 10.0;
/// With fewer requests open on average, a low rate of completions is chance and no overload.
const LEAST_OPEN_IN_OVERLOAD: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) load: f64,
    pub(super) passes: bool,
    pub(super) confirms: bool,
    /// It had enough requests to carry the SLO's percentiles, and any random arrivals were its
    /// own.
    pub(super) is_conclusive: bool,
    /// The requests a second that an overloaded server completed.
    pub(super) capacity: Option<f64>,
    /// The mean number of open requests; none without figures.
    pub(super) open: Option<f64>,
    pub(super) attainment: f64,
}

impl Probe {
    pub(super) fn of(cell: &Cell, slo: &Slo, workload: &Workload) -> Self {
        let is_servers = !matches!(cell.status, Status::Failed | Status::ClientLimited);
        let passes = cell.slo_met == Some(true) && cell.kept_up() && is_servers;
        let has_enough_requests = cell
            .requests
            .is_some_and(|requests| requests.started >= slo.requests_needed());
        // The other probes share one draw of arrivals, and the search has climbed as far as that
        // draw's chance allows.
        let has_own_arrivals = cell.confirms || cell.sampling_factor(workload) == 1.0;
        Self {
            load: cell.load(),
            passes,
            confirms: cell.confirms,
            is_conclusive: has_enough_requests && has_own_arrivals,
            capacity: if passes { None } else { overloaded_rate(cell) },
            open: cell.active_requests_mean,
            attainment: cell.slo_attainment.unwrap_or(0.0),
        }
    }
}

/// The rate that the server completed, if it was clearly offered more than it can take.
fn overloaded_rate(cell: &Cell) -> Option<f64> {
    let served = cell.requests_per_s?;
    let fell_behind = served < KEPT_UP_SHARE * cell.offered_requests_per_s?;
    let has_enough = served * cell.measured_s? >= LEAST_COMPLETED;
    let was_busy = !cell.kept_up() || cell.active_requests_mean > Some(LEAST_OPEN_IN_OVERLOAD);
    (cell.status == Status::Saturated && fell_behind && has_enough && was_busy).then_some(served)
}
