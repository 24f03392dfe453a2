//! How a healthy server's speed varies, as real ones' does.

use std::ops::Range;

use tokenswarm_common::units::{SECOND, seconds};

/// A wandering speed has forgotten itself after about this long.
const MEMORY_S: f64 = 60.0;

/// The default is a steady server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Habits {
    /// The standard deviation of its speed over time, as a share.
    pub(crate) wander: f64,
    /// The same from one start to the next.
    pub(crate) between_starts: f64,
    pub(crate) throttle: Option<Throttle>,
    pub(crate) pauses: Option<Pauses>,
    /// After requests have queued for so many seconds, it runs twice as many at once.
    pub(crate) scales_after_s: Option<u32>,
    /// One of so many replies is garbage.
    pub(crate) garbage_one_in: Option<usize>,
    /// Its queue's order, as the simulator names it.
    pub(crate) scheduling: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Throttle {
    pub(crate) after_s: f64,
    /// Each step then takes this many times as long.
    pub(crate) factor: f64,
}

/// They come at random.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pauses {
    pub(crate) every_s: f64,
    pub(crate) length_s: f64,
}

impl Habits {
    /// From a generator of its own, so that it changes no other draw.
    pub(crate) fn draw(seed: u64) -> Self {
        let mut luck = fastrand::Rng::with_seed(tokenswarm_common::seed::mix(&[seed, 2]));
        let mut even = |range: Range<f64>| range.start + (range.end - range.start) * luck.f64();
        let mut habits = Self {
            between_starts: even(0.0..0.05),
            ..Self::default()
        };
        match even(0.0..1.0) {
            ..0.3 => {}
            ..0.7 => habits.wander = even(0.0..0.03),
            ..0.8 => {
                habits.throttle = Some(Throttle {
                    after_s: even(10.0..200.0),
                    factor: even(1.05..1.3),
                })
            }
            ..0.9 => {
                habits.pauses = Some(Pauses {
                    every_s: even(20.0..120.0),
                    length_s: even(0.1..1.0),
                })
            }
            _ => habits.scales_after_s = Some(even(10.0..90.0) as u32),
        }
        habits
    }

    /// As it is after hours under load. A throttle that a run of this length never met is none.
    pub(crate) fn in_the_long_run(self, run_s: f64) -> Self {
        let met = self.throttle.filter(|throttle| throttle.after_s < run_s);
        Self {
            throttle: met.map(|throttle| Throttle {
                after_s: 0.0,
                ..throttle
            }),
            ..self
        }
    }

    /// A check that calls such a server unsteady is right.
    pub(crate) fn has_events(self) -> bool {
        self.throttle.is_some() || self.pauses.is_some() || self.scales_after_s.is_some()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self {
                throttle: Some(_), ..
            } => "throttles",
            Self {
                pauses: Some(_), ..
            } => "pauses",
            Self {
                scales_after_s: Some(_),
                ..
            } => "autoscales",
            Self { wander: 0.0, .. } => "steady",
            _ => "wanders",
        }
    }
}

/// The speed of one start of a server.
pub(crate) struct Speed {
    habits: Habits,
    /// An Ornstein-Uhlenbeck process of variance 1, and the second that it has got to.
    drift: f64,
    second: u64,
    next_pause_s: f64,
}

impl Speed {
    pub(crate) fn new(habits: Habits) -> Self {
        Self {
            habits,
            drift: if habits.wander > 0.0 { normal() } else { 0.0 },
            second: 0,
            next_pause_s: habits.pauses.map_or(f64::INFINITY, Pauses::gap_s),
        }
    }

    /// Of a step that begins now, and would take a steady server so long.
    pub(crate) fn step_ms(&mut self, now: u64, steady_ms: f64) -> f64 {
        let Habits {
            wander,
            throttle,
            pauses,
            ..
        } = self.habits;
        if wander > 0.0 && now / SECOND > self.second {
            let kept = (-((now / SECOND - self.second) as f64) / MEMORY_S).exp();
            self.drift = kept * self.drift + (1.0 - kept * kept).sqrt() * normal();
            self.second = now / SECOND;
        }
        let now_s = seconds(now);
        let throttled = throttle
            .filter(|throttle| now_s >= throttle.after_s)
            .map_or(1.0, |throttle| throttle.factor);
        let mut paused_s = 0.0;
        while let Some(pauses) = pauses.filter(|_| self.next_pause_s <= now_s + steady_ms / 1000.0)
        {
            // What an idle server has already sat out costs nothing.
            paused_s += (self.next_pause_s + pauses.length_s - now_s).clamp(0.0, pauses.length_s);
            self.next_pause_s += pauses.length_s + pauses.gap_s();
        }
        steady_ms * (1.0 + wander * self.drift) * throttled + 1000.0 * paused_s
    }
}

impl Pauses {
    fn gap_s(self) -> f64 {
        -self.every_s * (1.0 - fastrand::f64()).ln()
    }
}

/// By Box and Muller's method.
pub(crate) fn normal() -> f64 {
    (-2.0 * (1.0 - fastrand::f64()).ln()).sqrt() * (std::f64::consts::TAU * fastrand::f64()).cos()
}
