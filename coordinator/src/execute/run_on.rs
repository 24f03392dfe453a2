//! A steady-state window that goes on until its SLO is decided. The agents are given the longest
//! that it may be, and it is cut short.

use std::time::Duration;

use tokenswarm_common::protocol::Window;
use tokenswarm_common::result::Sampling;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::tally::Series;
use tokenswarm_decide::slo::is_settled;

use super::slices::Slices;
use crate::plan::{CellPlan, ClassPlan, LONGEST_WINDOW_S, lacks_heavy};

/// Each look is a chance to be lucky, so the next comes only when the window is this much longer.
const GROWTH: f64 = 1.25;

#[derive(Clone)]
pub(super) struct RunOn {
    /// Each with its class, as [`CellPlan::slos`] gives them.
    slos: Vec<(Option<u32>, Slo)>,
    classes: Vec<ClassPlan>,
    is_open: bool,
    /// Without its slices.
    sampling: Sampling,
    /// The length that it would have without this.
    pub(super) planned: Duration,
    next_look: Duration,
}

impl RunOn {
    /// None for a cell that keeps to its window.
    pub(super) fn of(plan: &CellPlan) -> Option<Self> {
        let slos = Some(plan.slos())
            .filter(|slos| !slos.is_empty() && plan.rules.runs_on && plan.regime().is_steady())?;
        Some(Self {
            slos,
            classes: plan.classes.clone(),
            is_open: plan.load.is_open(),
            sampling: Sampling {
                wander: plan.shown.wander,
                leverage: 1.0,
                least_requests: plan.means.representative_requests(),
                ..Sampling::default()
            },
            planned: Duration::ZERO,
            next_look: Duration::ZERO,
        })
    }

    /// The window to give the agents, for the one that was planned.
    pub(super) fn begin(&mut self, window: Window) -> Window {
        self.planned = window.length.unwrap_or_default();
        self.next_look = self.planned;
        Window::timed(
            window.start_s,
            self.planned.max(Duration::from_secs_f64(LONGEST_WINDOW_S)),
        )
    }

    /// Whether the window, which began at `start_s`, may end at this length.
    pub(super) fn may_end<'a>(
        &mut self,
        start_s: u32,
        length: Duration,
        so_far: impl Fn(Option<u32>) -> (Option<&'a Slices>, Series),
    ) -> bool {
        if length < self.next_look {
            return false;
        }
        self.next_look = length.mul_f64(GROWTH);
        let start_s = f64::from(start_s);
        let window = start_s..start_s + length.as_secs_f64();
        let is_undrawn = |place| {
            so_far(Some(place))
                .1
                .counts
                .is_none_or(|counts| counts.completed + counts.failed == 0)
        };
        self.sampling.lacks_a_class = lacks_heavy(&self.classes, is_undrawn);
        self.slos.iter().all(|(class, slo)| {
            let (slices, series) = so_far(*class);
            self.sampling.slices = slices
                .map(|slices| slices.kept(&window, self.is_open, |_| 0.0))
                .unwrap_or_default();
            is_settled(slo, &self.sampling, &series)
        })
    }
}
