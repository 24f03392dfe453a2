//! An open loop's cap on sessions in flight, and those that wait for room. It knows no clock.

use std::collections::VecDeque;

use super::open_request::OpenRequest;
use super::thread_stats::ThreadStats;

/// At most this many sessions wait on one thread. Further ones are held back at once.
const MOST_WAITING: usize = 10_000;

pub(super) struct Cap<T> {
    pub(super) room: u32,
    /// In the order of their planned times.
    waiting: VecDeque<Due<T>>,
    /// What is left for a file's text that waits. Without any, sessions are held back at once.
    spare_bytes: isize,
    pub(super) sessions_begun: u64,
    pub(super) sessions_ended: u64,
}

/// A session whose time has come.
pub(super) struct Due<T> {
    pub(super) session: T,
    /// Its first.
    pub(super) request: OpenRequest,
    /// The size of a file's own text in it.
    pub(super) bytes: usize,
}

impl<T> Cap<T> {
    pub(super) fn new(in_flight: u32, most_waiting_bytes: usize) -> Self {
        Self {
            room: in_flight,
            waiting: VecDeque::new(),
            spare_bytes: most_waiting_bytes.cast_signed(),
            sessions_begun: 0,
            sessions_ended: 0,
        }
    }

    /// Gives the session back if it may be sent now.
    pub(super) fn admit(&mut self, due: Due<T>, stats: &mut ThreadStats, now: u64) -> Option<T> {
        stats.take_up(&due.request, now);
        self.sessions_begun += 1;
        if self.room > 0 {
            self.room -= 1;
            return Some(due.session);
        }
        if self.waiting.len() < MOST_WAITING && self.spare_bytes > 0 {
            self.spare_bytes -= due.bytes.cast_signed();
            self.waiting.push_back(due);
        } else {
            self.hold_back(&due, stats, now);
        }
        None
    }

    /// Ends a session, and gives the one that takes its place.
    pub(super) fn release(&mut self, stats: &mut ThreadStats, now: u64) -> Option<T> {
        self.sessions_ended += 1;
        self.give_up_overdue(stats, now);
        let Some(due) = self.take(0) else {
            self.room += 1;
            return None;
        };
        stats.count(&due.request, due.request.origin(), |counts| {
            counts.delayed += 1
        });
        Some(due.session)
    }

    /// Only the window's sessions are ever overdue, and the earliest first.
    pub(super) fn give_up_overdue(&mut self, stats: &mut ThreadStats, now: u64) {
        let first = self
            .waiting
            .partition_point(|due| due.request.origin() < stats.window.start);
        while self
            .waiting
            .get(first)
            .is_some_and(|due| stats.give_up_at(&due.request) <= now)
            && let Some(due) = self.take(first)
        {
            self.hold_back(&due, stats, now);
        }
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = OpenRequest> {
        self.waiting.iter().map(|due| due.request)
    }

    fn take(&mut self, place: usize) -> Option<Due<T>> {
        let due = self.waiting.remove(place)?;
        self.spare_bytes += due.bytes.cast_signed();
        Some(due)
    }

    fn hold_back(&mut self, due: &Due<T>, stats: &mut ThreadStats, now: u64) {
        stats.hold_back(&due.request, now);
        self.sessions_ended += 1;
    }
}
