//! The agent's one monotonic clock, and the way from kernel stamps to it.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use tokenswarm_common::units::nanos;

/// Reading both clocks takes less than this, unless the thread is interrupted.
const UNINTERRUPTED: Duration = Duration::from_micros(5);
const MOST_TRIES: u32 = 9;
/// How far a stamp may be misplaced by the pairing's own error.
const SLACK: Duration = Duration::from_micros(20);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// What the coordinator is told when it asks the time.
pub(crate) fn now_ns() -> u64 {
    nanos(EPOCH.elapsed())
}

/// The instant that [`now_ns`] calls `ns`.
pub(crate) fn instant(ns: u64) -> Instant {
    *EPOCH + Duration::from_nanos(ns)
}

/// The wall clock and the monotonic one at the same moment. They run at the same rate until the
/// wall clock steps.
#[derive(Clone, Copy)]
pub(super) struct Pairing {
    wall: Duration,
    monotonic: Instant,
}

impl Pairing {
    /// Reads both clocks, again if the thread was interrupted in between.
    pub(super) fn now() -> Self {
        let mut tries = 1;
        loop {
            let before = Instant::now();
            let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let spread = before.elapsed();
            if spread < UNINTERRUPTED || tries == MOST_TRIES {
                return Self {
                    wall,
                    monotonic: before + spread / 2,
                };
            }
            tries += 1;
        }
    }

    /// A stamp's instant, if that lies between the last read and now. Otherwise the wall clock has
    /// stepped.
    pub(super) fn place(
        &self,
        stamp: Duration,
        earliest: Instant,
        now: Instant,
    ) -> Option<Instant> {
        let at = match stamp.checked_sub(self.wall) {
            Some(after) => self.monotonic.checked_add(after),
            None => self.monotonic.checked_sub(self.wall - stamp),
        };
        at.filter(|at| *at + SLACK >= earliest && *at <= now + SLACK)
            .map(|at| at.max(earliest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_from_a_stepped_wall_clock_is_discarded() {
        let start = Instant::now() + Duration::from_secs(7200);
        let ms = Duration::from_millis;
        let pairing = Pairing {
            wall: ms(9_000_000),
            monotonic: start,
        };
        let place = |wall| pairing.place(ms(wall), start - ms(10), start + ms(50));
        assert_eq!(place(9_000_030), Some(start + ms(30)));
        assert_eq!(place(8_999_995), Some(start - ms(5)));
        assert_eq!(
            [
                place(9_000_030 + 3_600_000),
                place(9_000_030 - 3_600_000),
                place(9_000_051)
            ],
            [None; 3]
        );
    }
}
