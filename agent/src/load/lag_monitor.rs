//! A load thread's watch on itself: a timer that should fire on time.

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::Health;
use tokenswarm_common::units::{MILLISECOND, nanos};
use tokenswarm_proto::LEASE;

use crate::os::host;

/// This many beats in each gap between chunks are enough to see a stall as long as one gap.
const BEATS_A_GAP: u64 = 4;
const SHORTEST_BEAT_NS: u64 = 2 * MILLISECOND;
const LONGEST_BEAT_NS: u64 = 50 * MILLISECOND;
/// Before any gap has been seen.
const FIRST_BEAT_NS: u64 = 5 * MILLISECOND;
/// While a thread stood still for this long, the coordinator may have gone. The link then gets this
/// long to find that out, before all that is overdue is sent.
const PAUSE_NS: u64 = 500 * MILLISECOND;
const HOLD_NS: u64 = 250 * MILLISECOND;

/// Whether a thread may send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clearance {
    Now,
    At(u64),
    /// It stood still for longer than the lease, so the attempt is void.
    Never,
}

#[derive(Default)]
pub(super) struct LagMonitor {
    due: u64,
    /// The last two beats' lateness. The sockets that a stall held up are read over about that
    /// long.
    recent_lags: [u64; 2],
    beats: u64,
    /// The latest beat after which a read was late.
    last_late_beat: Option<u64>,
    late_spells: u64,
    lags: Times,
    /// Of the whole attempt.
    longest_pause: u64,
    held_until: u64,
    last_report: u64,
    run_queue_ns: Option<u64>,
}

impl LagMonitor {
    /// Notes a beat, and says when the next is due.
    pub(super) fn beat(&mut self, now: u64, typical_gap: Option<u64>, is_in_window: bool) -> u64 {
        let lag = self.note_lateness(now);
        if is_in_window {
            self.lags.record(lag);
        }
        self.recent_lags = [lag, self.recent_lags[0]];
        self.beats += 1;
        let pause = typical_gap.map_or(FIRST_BEAT_NS, |gap| {
            (gap / BEATS_A_GAP).clamp(SHORTEST_BEAT_NS, LONGEST_BEAT_NS)
        });
        self.due = now + pause;
        self.due
    }

    fn note_lateness(&mut self, now: u64) -> u64 {
        let lag = now.saturating_sub(self.due);
        self.longest_pause = self.longest_pause.max(lag);
        if lag > PAUSE_NS {
            self.held_until = now + HOLD_NS;
        }
        lag
    }

    /// After a pause, a send may come before the beat that would show it.
    pub(super) fn clearance(&mut self, now: u64) -> Clearance {
        self.note_lateness(now);
        if self.longest_pause > nanos(LEASE) {
            Clearance::Never
        } else if now < self.held_until {
            Clearance::At(self.held_until)
        } else {
            Clearance::Now
        }
    }

    /// How long the thread may lately have left its sockets unread.
    pub(super) fn lag(&self, now: u64) -> u64 {
        self.recent_lags
            .into_iter()
            .fold(now.saturating_sub(self.due), u64::max)
    }

    /// All late reads between two beats are one spell.
    pub(super) fn note_late_read(&mut self) {
        if self.last_late_beat != Some(self.beats) {
            self.last_late_beat = Some(self.beats);
            self.late_spells += 1;
        }
    }

    /// Hands over what was seen since the last call.
    pub(super) fn take(&mut self, now: u64, is_in_window: bool) -> Health {
        let run_queue_ns = host::run_queue_ns();
        let mut health = Health {
            lag: self.lags.take(),
            longest_pause_ns: self.longest_pause,
            late_spells: std::mem::take(&mut self.late_spells),
            ..Health::default()
        };
        if is_in_window {
            health.watched_ns = now - self.last_report;
            health.run_queue_ns = run_queue_ns
                .zip(self.run_queue_ns)
                .map(|(total, before)| total.saturating_sub(before));
        }
        self.last_report = now;
        self.run_queue_ns = run_queue_ns;
        health
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sends_wait_after_a_pause_and_end_after_a_lost_lease() {
        let mut monitor = LagMonitor::default();
        let due = monitor.beat(0, None, false);
        assert_eq!(monitor.clearance(due + 100 * MILLISECOND), Clearance::Now);
        let woke = due + 2000 * MILLISECOND;
        assert_eq!(monitor.clearance(woke), Clearance::At(woke + HOLD_NS));
        let due = monitor.beat(woke, None, false);
        assert_eq!(monitor.clearance(due), Clearance::At(woke + HOLD_NS));
        assert_eq!(monitor.clearance(woke + HOLD_NS), Clearance::Now);
        let due = monitor.beat(due + 4100 * MILLISECOND, None, false);
        assert_eq!(monitor.clearance(due), Clearance::Never);
    }
}
