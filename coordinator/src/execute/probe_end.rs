//! When a search's probe is decided, and need not run to the end of its window.

use tokenswarm_common::result::EarlyEnd;
use tokenswarm_common::tally::Attainment;

use crate::plan::CellPlan;

/// Misses come in bursts, so a probe fails early only with this many more than it may have.
const SPARE_MISSES: f64 = 10.0;
/// A probe that only steers the search has failed once it misses this many times its share.
const HOPELESS_FACTOR: f64 = 3.0;
/// It has passed once this part of its window is over without a miss, where so many were allowed.
const EASY_PART: f64 = 0.5;
const UNUSED_MISSES: f64 = 5.0;

#[derive(Clone)]
pub(super) struct ProbeEnd {
    /// The share of requests that may miss the SLO: of each class that is judged, or of all.
    pub(super) allowed_shares: Vec<(Option<u32>, f64)>,
    /// No answer will rest on it.
    pub(super) only_steers: bool,
}

impl ProbeEnd {
    /// None for any other cell.
    pub(super) fn of(plan: &CellPlan) -> Option<Self> {
        plan.rules.is_probe.then(|| Self {
            allowed_shares: plan
                .slos()
                .iter()
                .map(|(class, slo)| (*class, slo.allowed_misses()))
                .collect(),
            only_steers: !plan.confirms && plan.is_random(),
        })
    }

    /// `part` of the window is over.
    pub(super) fn decision(
        &self,
        so_far: impl Fn(Option<u32>) -> Attainment,
        part: f64,
    ) -> Option<EarlyEnd> {
        let each = self
            .allowed_shares
            .iter()
            .map(|(class, share)| self.of_one(*share, so_far(*class), part));
        each.reduce(|a, b| match (a, b) {
            (Some(EarlyEnd::Failing), _) | (_, Some(EarlyEnd::Failing)) => Some(EarlyEnd::Failing),
            _ => a.and(b),
        })?
    }

    fn of_one(&self, allowed_share: f64, so_far: Attainment, part: f64) -> Option<EarlyEnd> {
        let allowed_so_far = allowed_share * (so_far.met + so_far.missed) as f64;
        let mut allowed = allowed_so_far / part;
        if self.only_steers {
            allowed = allowed.min(HOPELESS_FACTOR * allowed_so_far);
        }
        let is_easy = self.only_steers
            && so_far.missed == 0
            && part >= EASY_PART
            && allowed_so_far >= UNUSED_MISSES;
        if so_far.missed as f64 > allowed + SPARE_MISSES {
            return Some(EarlyEnd::Failing);
        }
        is_easy.then_some(EarlyEnd::Passing)
    }
}
