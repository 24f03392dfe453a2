//! A load thread's watch on itself: a timer that should fire on time.

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::Health;
use tokenswarm_common::units::MILLISECOND;

use crate::os::host;

/// This many beats in each gap between chunks are enough to see a stall as long as one gap.
const BEATS_A_GAP: u64 = 4;
const SHORTEST_BEAT_NS: u64 = 2 * MILLISECOND;
const LONGEST_BEAT_NS: u64 = 50 * MILLISECOND;
/// Before any gap has been seen.
const FIRST_BEAT_NS: u64 = 5 * MILLISECOND;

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
    last_report: u64,
    run_queue_ns: Option<u64>,
}

impl LagMonitor {
    /// Notes a beat, and says when the next is due.
    pub(super) fn beat(&mut self, now: u64, typical_gap: Option<u64>, is_in_window: bool) -> u64 {
        let lag = now.saturating_sub(self.due);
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
