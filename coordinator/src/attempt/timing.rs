//! When an attempt's window opens and closes. Times are whole seconds since the start.

use std::collections::BTreeMap;

use tokenswarm_common::units::SECOND;

/// How long a steady state is awaited once every stream has had a token.
const SETTLING_S: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timing {
    /// From the start until the last request has ended.
    Whole,
    Fixed {
        start_s: u32,
        length_ns: u64,
    },
    /// When a closed loop is steady. Streams that have had no token `ramp_s` after the last that did are in a queue,
    /// and aren't waited for; nor is anything after `patience_s`.
    Steady {
        length_ns: u64,
        ramp_s: u32,
        patience_s: u32,
    },
    /// When an open loop's load has built up, unless the start is given. If it stretches, it lasts three lifetimes.
    Built {
        start_s: Option<u32>,
        length_ns: u64,
        stretches: bool,
        patience_s: u32,
    },
}

/// What the whole fleet has reported so far.
#[derive(Default)]
pub(super) struct Course {
    /// The number of seconds that every agent has reported.
    pub(super) known: u32,
    /// Tokens, or chunks where streams don't count them.
    pub(super) units: BTreeMap<u32, u64>,
    /// The most slots that have had a token, and when that was first known.
    pub(super) served: (u32, u32),
    /// Begun and ended, and when the first had ended.
    pub(super) sessions: (u64, u64),
    pub(super) first_ended: Option<u32>,
}

impl Course {
    /// Units in the whole second `ago` before the latest.
    pub(super) fn speed(&self, ago: u32) -> u64 {
        self.known
            .checked_sub(ago + 1)
            .and_then(|at| self.units.get(&at))
            .copied()
            .unwrap_or(0)
    }
}

impl Timing {
    /// The start and length that are known beforehand, and whether they are final.
    pub(super) fn at_first(self) -> (Option<(u32, u64)>, bool) {
        match self {
            Self::Whole => (Some((0, 0)), true),
            Self::Fixed { start_s, length_ns }
            | Self::Built {
                start_s: Some(start_s),
                length_ns,
                stretches: false,
                ..
            } => (Some((start_s, length_ns)), true),
            Self::Built {
                start_s,
                length_ns,
                patience_s,
                ..
            } => (
                start_s.map(|start| (start, length_ns + u64::from(patience_s) * SECOND)),
                false,
            ),
            Self::Steady { .. } => (None, false),
        }
    }

    pub(super) fn is_overdue(self, course: &Course) -> bool {
        matches!(self, Self::Steady { patience_s, .. } | Self::Built { patience_s, .. } if course.known >= patience_s)
    }

    /// The final start and length, once they can be told. An order reaches every agent by `soonest`.
    pub(super) fn settle(self, course: &Course, slots: u32, soonest: u32) -> Option<(u32, u64)> {
        match self {
            Self::Whole | Self::Fixed { .. } => None,
            Self::Steady {
                length_ns, ramp_s, ..
            } => {
                let (latest, before, served) = (course.speed(0), course.speed(1), course.served.0);
                let is_level = latest.min(before) > 0
                    && latest.abs_diff(before) <= latest.max(before) * 15 / 100 + u64::from(served);
                let waited = course.known.saturating_sub(course.served.1);
                let least_wait = if served >= slots { 1 } else { ramp_s };
                let is_steady = served > 0
                    && (is_level && waited >= least_wait || waited >= least_wait + SETTLING_S);
                (is_steady || self.is_overdue(course)).then_some((soonest, length_ns))
            }
            Self::Built {
                start_s,
                length_ns,
                stretches,
                ..
            } => {
                // By Little's law, half have ended after two lifetimes. In a heavy overload they never do.
                let ((begun, ended), first) =
                    (course.sessions, course.first_ended.unwrap_or(course.known));
                let lifetime_s = match course.first_ended {
                    Some(_) if ended * 2 >= begun => {
                        (u64::from(course.known) * begun.saturating_sub(ended) / begun.max(1))
                            .max(first.into())
                    }
                    _ if course.known >= (first * 3).max(10) || self.is_overdue(course) => {
                        first.into()
                    }
                    _ => return None,
                };
                let start_s = start_s.unwrap_or(soonest);
                let least_s = if stretches {
                    (3 * lifetime_s).max(soonest.saturating_sub(start_s).into())
                } else {
                    0
                };
                Some((start_s, length_ns.max(least_s * SECOND)))
            }
        }
    }
}
