//! A load thread's watch on itself: a timer that should fire on time.

use tokenswarm_common::histogram::Times;
use tokenswarm_proto::v1::Health;

use crate::os::host;

/// Times are nanoseconds since the start.
#[derive(Default)]
pub(super) struct Pulse {
    due: u64,
    /// The last two beats' lateness. The sockets that a stall held up are read over about that long.
    recent: [u64; 2],
    beats: u64,
    last_late_beat: Option<u64>,
    lags: Times,
    health: Health,
    last_look: (u64, Option<u64>),
}

impl Pulse {
    /// Notes a beat, and says when the next is due: often enough to see a stall as long as one gap between chunks.
    pub(super) fn beat(&mut self, now: u64, typical_gap: Option<u64>, in_window: bool) -> u64 {
        let lag = now.saturating_sub(self.due);
        if in_window {
            self.lags.record(lag);
        }
        self.recent = [lag, self.recent[0]];
        self.beats += 1;
        self.due =
            now + typical_gap.map_or(5_000_000, |gap| (gap / 4).clamp(2_000_000, 50_000_000));
        self.due
    }

    /// How long the thread may lately have left its sockets unread.
    pub(super) fn lag(&self, now: u64) -> u64 {
        now.saturating_sub(self.due)
            .max(self.recent[0])
            .max(self.recent[1])
    }

    pub(super) fn read_late(&mut self) {
        self.health.late_spells +=
            u64::from(self.last_late_beat.replace(self.beats) != Some(self.beats));
    }

    /// Hands over what was seen since the last call.
    pub(super) fn take(&mut self, now: u64, in_window: bool) -> Health {
        let look = (now, host::run_queue_ns());
        let (then, waited) = std::mem::replace(&mut self.last_look, look);
        let mut health = Health {
            lag: self.lags.take(),
            ..std::mem::take(&mut self.health)
        };
        if in_window {
            health.watched_ns = now - then;
            health.run_queue_ns = look
                .1
                .zip(waited)
                .map(|(now, then)| now.saturating_sub(then));
        }
        health
    }
}
