//! What the streams of one load thread share: its clock, its books and its read buffer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Interval, Recipe, Window};
use tokio::sync::Semaphore;

use super::clock::Pairing;
use super::ledger::Ledger;
use super::pulse::Pulse;

/// Connections are opened this many at a time, which stays under any server's backlog.
pub(super) const CONNECTING: usize = 64;
const SENDS_A_TURN: usize = 32;

/// The part of a recipe that every stream obeys.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) timeout_ns: u64,
    last_send_ns: u64,
    pub(super) deadline_ns: u64,
}

/// Held for a measured request of an open loop, from when it is planned until it has ended.
pub(super) struct Pending {
    _count: Rc<()>,
}

pub(super) struct Thread {
    pub(super) limits: Limits,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) pulse: RefCell<Pulse>,
    pub(super) pairing: Cell<Pairing>,
    pub(super) buffer: RefCell<Vec<u8>>,
    pub(super) served: Cell<u32>,
    /// Whether the latest chunk had the kernel's stamp.
    pub(super) has_stamps: Cell<bool>,
    sends: Semaphore,
    /// Begun and ended, in an open loop.
    pub(super) sessions: Cell<(u64, u64)>,
    pending: Rc<()>,
    /// Of the latest connection.
    connect_time: Cell<Duration>,
    start: Cell<Instant>,
}

impl Thread {
    pub(super) fn new(recipe: &Recipe) -> Self {
        let or_never = |limit| if limit == 0 { u64::MAX } else { limit };
        Self {
            limits: Limits {
                timeout_ns: recipe.timeout_ns,
                last_send_ns: or_never(recipe.last_send_ns),
                deadline_ns: or_never(recipe.deadline_ns),
            },
            ledger: RefCell::new(Ledger::new(recipe)),
            sessions: Cell::default(),
            pending: Rc::default(),
            connect_time: Cell::default(),
            pulse: RefCell::default(),
            pairing: Cell::new(Pairing::now()),
            buffer: RefCell::new(vec![0; 64 * 1024]),
            served: Cell::new(0),
            has_stamps: Cell::new(false),
            sends: Semaphore::new(SENDS_A_TURN),
            start: Cell::new(Instant::now()),
        }
    }

    pub(super) fn start_at(&self, start: Instant) {
        self.start.set(start);
    }

    pub(super) fn now(&self) -> u64 {
        self.since_start(Instant::now())
    }

    pub(super) fn since_start(&self, at: Instant) -> u64 {
        nanos(at.saturating_duration_since(self.start.get()))
    }

    pub(super) fn instant(&self, since_start: u64) -> Instant {
        self.start.get() + Duration::from_nanos(since_start)
    }

    /// Streams that began together end together. Their next requests go out a few at a time, with the sockets read in
    /// between, or the first one's tokens would wait for the last one's send.
    pub(super) async fn take_turn(&self) {
        let _permit = self.sends.acquire().await;
        tokio::task::yield_now().await;
    }

    pub(super) fn may_send(&self, ordinal: u64) -> bool {
        let now = self.now();
        now < self.ledger.borrow().window.end && (ordinal == 0 || now < self.limits.last_send_ns)
    }

    pub(super) fn awaits(&self, planned: Option<u64>) -> Option<Pending> {
        planned
            .filter(|at| self.ledger.borrow().window.contains(at))
            .map(|_| Pending {
                _count: self.pending.clone(),
            })
    }

    pub(super) fn awaits_none(&self) -> bool {
        Rc::strong_count(&self.pending) == 1
    }

    pub(super) fn connected(&self, replica: u32, took: Duration) {
        self.connect_time.set(took);
        self.ledger.borrow_mut().connected(replica, nanos(took));
    }

    /// How long before a planned send its connection is seen to.
    pub(super) fn lead(&self) -> Duration {
        (self.connect_time.get() * 4).clamp(Duration::from_millis(50), Duration::from_millis(1500))
    }

    pub(super) fn report(&self, last: bool) -> Interval {
        let (now, mut ledger) = (self.now(), self.ledger.borrow_mut());
        let health = self
            .pulse
            .borrow_mut()
            .take(now, now > ledger.window.start.saturating_add(SECOND / 2));
        let (sessions_begun, sessions_ended) = self.sessions.get();
        Interval {
            last,
            health: Some(health),
            slots_served: self.served.get(),
            sessions_begun,
            sessions_ended,
            ..ledger.take()
        }
    }

    pub(super) fn obey(&self, window: Window) {
        let start = u64::from(window.start_s) * SECOND;
        let end = if window.length_ns == 0 {
            u64::MAX
        } else {
            start.saturating_add(window.length_ns)
        };
        self.ledger.borrow_mut().window = start..end;
    }
}
