//! Fewer wake-ups for a busy load thread. Chunks keep the kernel's stamps, so reading several at
//! once costs no exactness.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokenswarm_common::units::nanos;

/// A thread that batches its wake-ups wakes no more often than this.
const TURN: Duration = Duration::from_micros(400);
/// With fewer streams, chunks seldom come within one turn.
const LEAST_STREAMS: usize = 64;
/// A turn must be a small part of the gap between one stream's chunks.
const TURNS_A_GAP: u64 = 20;

thread_local! {
    /// When this turn began. None while the thread must wake for every chunk.
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Only a closed loop's streams count: an open loop's sends must be on time.
pub(super) fn suits(closed_streams: usize, has_stamps: bool, typical_gap_ns: Option<u64>) -> bool {
    closed_streams >= LEAST_STREAMS
        && has_stamps
        && typical_gap_ns >= Some(TURNS_A_GAP * nanos(TURN))
}

pub(super) fn allow(is_allowed: bool) {
    BEGAN.set(is_allowed.then(|| BEGAN.get().unwrap_or_else(Instant::now)));
}

/// Called when the thread has run out of work. After a long turn it doesn't wait, so a backlog is
/// never delayed.
pub(super) fn finish_turn() {
    if let Some(began) = BEGAN.get() {
        std::thread::sleep(TURN.saturating_sub(began.elapsed()));
        BEGAN.set(Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::suits;

    #[test]
    fn wake_ups_are_batched_only_where_that_can_move_no_figure() {
        let gap = Some(20_000_000);
        assert!(suits(1024, true, gap));
        assert!(!suits(0, true, gap) && !suits(1024, false, gap));
        assert!(!suits(1024, true, Some(2_000_000)) && !suits(1024, true, None));
    }
}
