//! Where the warm-up ends, and how long the window after it lasts. Times are whole seconds since
//! the attempt's start.
//!
//! The coordinator decides, from what all agents have reported, and tells them the window. See
//! [`Steady`] for a closed loop and [`BuiltUp`] for an open one.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_common::protocol::Window;

use crate::plan::{CellPlan, End, Timed};

/// A rule's patience is a request's time-out and this. When it runs out, the window begins whatever
/// the load does.
const PATIENCE_BEYOND_TIMEOUT_S: u32 = 10;
/// An agent that has had no window this long after it was overdue stops by itself.
const DEADLINE_SLACK_S: u32 = 30;

/// A closed loop's speed is level when two seconds in a row differ by no more than this, plus a
/// token for each stream.
const LEVEL_PERCENT: u64 = 15;
/// A speed that never levels is waited for this long, once the streams are flowing.
const SETTLING_S: u32 = 8;
/// Streams that have had no token this long after the last that did are in a queue. A cold cell
/// also allows this many prefills, up to an hour.
const RAMP_S: u32 = 4;
const RAMP_PREFILLS: f64 = 2.0;
const LONGEST_PREFILLS_S: f64 = 3600.0;

/// An open loop's sessions can be whole conversations, so its patience is at least this.
const LEAST_OPEN_PATIENCE_S: u32 = 300;
/// An overload is recognized after this many times the first session's lifetime, and no sooner than
/// this.
const OVERLOAD_LIFETIMES: u32 = 3;
const LEAST_OVERLOAD_S: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum WindowRule {
    /// No warm-up: from the start until the last request has ended.
    Whole,
    /// A closed loop with a `--warmup`.
    Fixed(Window),
    Steady(Steady),
    BuiltUp(BuiltUp),
}

/// A closed loop's warm-up ends once every stream has had a token and the speed is level.
///
/// Neither is awaited for ever. Streams that have had no token are taken to be queued after
/// `ramp_s`, and a speed that still swings is accepted after [`SETTLING_S`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Steady {
    pub(super) length: Duration,
    /// How long streams that have had no token are waited for.
    pub(super) ramp_s: u32,
    pub(super) patience_s: u32,
}

/// An open loop's warm-up ends once its load has built up, which takes about two sessions'
/// lifetimes.
#[derive(Clone, Copy, Debug)]
pub(super) struct BuiltUp {
    /// From `--warmup`.
    pub(super) start_s: Option<u32>,
    pub(super) length: Duration,
    pub(super) may_stretch: bool,
    pub(super) patience_s: u32,
}

/// What the whole fleet has reported so far.
#[derive(Default)]
pub(super) struct SoFar {
    /// The number of seconds that every agent has reported.
    pub(super) seconds: u32,
    /// By second: tokens, or chunks where streams don't count them.
    pub(super) units: BTreeMap<u32, u64>,
    /// Streams that have had a token, and when the latest of them was first known to.
    pub(super) served: u32,
    pub(super) served_since_s: u32,
    /// These three are an open loop's.
    pub(super) sessions_begun: u64,
    pub(super) sessions_ended: u64,
    pub(super) first_ended_s: Option<u32>,
}

impl SoFar {
    /// Units in the whole second that lies `ago` before the latest.
    pub(super) fn speed(&self, ago: u32) -> u64 {
        let second = self.seconds.checked_sub(ago + 1);
        second
            .and_then(|second| self.units.get(&second))
            .copied()
            .unwrap_or(0)
    }
}

impl WindowRule {
    pub(super) fn of(plan: &CellPlan, timeout: Duration) -> Self {
        let Timed {
            duration,
            warmup,
            may_stretch,
        } = match plan.end {
            End::After(timed) => timed,
            End::Requests(_) | End::Samples { .. } => return Self::Whole,
        };
        let start_s = warmup.map(|warmup| warmup.as_secs_f64().ceil() as u32);
        let patience_s = timeout.as_secs() as u32 + PATIENCE_BEYOND_TIMEOUT_S;
        if plan.load.is_open() {
            return Self::BuiltUp(BuiltUp {
                start_s,
                length: duration,
                may_stretch,
                patience_s: patience_s.max(LEAST_OPEN_PATIENCE_S),
            });
        }
        if let Some(start_s) = start_s {
            return Self::Fixed(Window::timed(start_s, duration));
        }
        let mut ramp_s = RAMP_S;
        if !plan.workload.is_warm() {
            ramp_s += (plan.prefill_s * RAMP_PREFILLS).min(LONGEST_PREFILLS_S) as u32;
        }
        Self::Steady(Steady {
            length: duration,
            ramp_s,
            patience_s,
        })
    }

    /// The window, if nothing that happens can change it.
    pub(super) fn known_beforehand(self) -> Option<Window> {
        match self {
            Self::Whole => Some(Window::WHOLE),
            Self::Fixed(window) => Some(window),
            Self::BuiltUp(BuiltUp {
                start_s: Some(start_s),
                length,
                may_stretch: false,
                ..
            }) => Some(Window::timed(start_s, length)),
            Self::BuiltUp(_) | Self::Steady(_) => None,
        }
    }

    /// Where only the start is known beforehand, a window that is long enough for any stretch.
    pub(super) fn provisional(self) -> Option<Window> {
        let Self::BuiltUp(rule) = self else {
            return None;
        };
        Some(Window::timed(
            rule.start_s?,
            rule.length + Duration::from_secs(rule.patience_s.into()),
        ))
    }

    /// The final window, once it can be told. An order reaches every agent by `soonest_s`.
    pub(super) fn decide(self, so_far: &SoFar, streams: u32, soonest_s: u32) -> Option<Window> {
        match self {
            Self::Whole | Self::Fixed(_) => self.known_beforehand(),
            Self::Steady(rule) => {
                let is_over = rule.is_steady(so_far, streams) || self.is_overdue(so_far);
                is_over.then_some(Window::timed(soonest_s, rule.length))
            }
            Self::BuiltUp(rule) => {
                let lifetime_s = lifetime_s(so_far, self.is_overdue(so_far))?;
                Some(rule.window(lifetime_s, soonest_s))
            }
        }
    }

    pub(super) fn is_overdue(self, so_far: &SoFar) -> bool {
        match self {
            Self::Whole | Self::Fixed(_) => false,
            Self::Steady(Steady { patience_s, .. }) | Self::BuiltUp(BuiltUp { patience_s, .. }) => {
                so_far.seconds >= patience_s
            }
        }
    }

    /// When agents stop a closed loop whose window never came.
    pub(super) fn deadline(self) -> Option<Duration> {
        let Self::Steady(rule) = self else {
            return None;
        };
        Some(Duration::from_secs((rule.patience_s + DEADLINE_SLACK_S).into()) + rule.length)
    }
}

impl Steady {
    fn is_steady(self, so_far: &SoFar, streams: u32) -> bool {
        if so_far.served == 0 {
            return false;
        }
        // With all streams flowing, one whole second must show it. Otherwise the rest get their
        // time to begin.
        let least_wait_s = if so_far.served >= streams {
            1
        } else {
            self.ramp_s
        };
        let waited_s = so_far.seconds.saturating_sub(so_far.served_since_s);
        if waited_s < least_wait_s {
            return false;
        }
        is_level(so_far) || waited_s >= least_wait_s + SETTLING_S
    }
}

fn is_level(so_far: &SoFar) -> bool {
    let latest = so_far.speed(0);
    let before = so_far.speed(1);
    let allowed = latest.max(before) * LEVEL_PERCENT / 100 + u64::from(so_far.served);
    latest > 0 && before > 0 && latest.abs_diff(before) <= allowed
}

/// A session's lifetime, once the load has built up.
fn lifetime_s(so_far: &SoFar, is_overdue: bool) -> Option<u64> {
    let SoFar {
        seconds,
        sessions_begun: begun,
        sessions_ended: ended,
        ..
    } = *so_far;
    // By Little's law, half of the sessions have ended after two lifetimes, and the open ones over
    // the rate are one lifetime.
    if let Some(first_s) = so_far.first_ended_s
        && ended * 2 >= begun
    {
        let by_little = u64::from(seconds) * begun.saturating_sub(ended) / begun.max(1);
        return Some(by_little.max(first_s.into()));
    }
    // In a heavy overload half never end, and the first session's lifetime must do.
    let first_s = so_far.first_ended_s.unwrap_or(seconds);
    let is_overloaded = seconds >= (first_s * OVERLOAD_LIFETIMES).max(LEAST_OVERLOAD_S);
    (is_overloaded || is_overdue).then_some(first_s.into())
}

impl BuiltUp {
    fn window(self, lifetime_s: u64, soonest_s: u32) -> Window {
        let start_s = self.start_s.unwrap_or(soonest_s);
        let mut length = self.length;
        if self.may_stretch {
            // A window that is open already can't end before the agents hear of it.
            let elapsed_s = soonest_s.saturating_sub(start_s);
            length = length.max(Duration::from_secs(
                (Timed::LEAST_LIFETIMES * lifetime_s).max(elapsed_s.into()),
            ));
        }
        Window::timed(start_s, length)
    }
}
