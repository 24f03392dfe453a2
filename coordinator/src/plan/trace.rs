//! A trace's rows on the run's clock.

use tokenswarm_common::traffic::Session;

use crate::experiment::Replay;

/// A trace that has one time throughout needn't fit in memory.
const LONGEST_BURST: usize = 100_000;

/// Puts the first row at the start, and the others after it at the replay's speed.
pub(super) struct ReplayClock {
    replay: Replay,
    origin: Option<u64>,
    /// Rows that share a time, until the next time is known.
    burst: Vec<Session>,
    /// From the last burst's time to the next. The very last burst is spread as widely as the one
    /// before.
    gap: u64,
}

impl ReplayClock {
    pub(super) fn new(replay: Replay) -> Self {
        Self {
            replay,
            origin: None,
            burst: Vec::new(),
            gap: 0,
        }
    }

    /// Takes the next row, and adds to `placed` those whose times are now known.
    pub(super) fn push(&mut self, row: Session, placed: &mut Vec<Session>) {
        if let Some(burst_at) = self.burst.first().map(|first| first.at_ns) {
            let ends_burst =
                !self.replay.spreads || row.at_ns > burst_at || self.burst.len() == LONGEST_BURST;
            if ends_burst {
                self.gap = row.at_ns - burst_at;
                self.flush(placed);
            }
        }
        self.burst.push(row);
    }

    pub(super) fn flush(&mut self, placed: &mut Vec<Session>) {
        let Some(burst_at) = self.burst.first().map(|first| first.at_ns) else {
            return;
        };
        let since_origin = burst_at - *self.origin.get_or_insert(burst_at);
        let step = self.gap / self.burst.len() as u64;
        for (place, row) in (0..).zip(self.burst.drain(..)) {
            let at_ns = ((since_origin + place * step) as f64 / self.replay.speed) as u64;
            placed.push(Session { at_ns, ..row });
        }
    }
}
