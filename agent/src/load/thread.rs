//! What the streams of one load thread share: its clock, its statistics and its read buffer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokenswarm_common::protocol::{Recipe, Window};
use tokenswarm_common::tally::Interval;
use tokenswarm_common::units::{SECOND, nanos};
use tokio::sync::Semaphore;

use super::cap::Cap;
use super::checkpoint::{self, Checkpoint, OpenRequests};
use super::clock::Pairing;
use super::lag_monitor::{Clearance, LagMonitor};
use super::sample::Sample;
use super::thread_stats::{NEVER, ThreadStats};
use super::timeout::Timeout;
use crate::prompt::job::Job;

/// Connections are opened this many at a time, which stays under any server's backlog.
pub(super) const CONNECTING: usize = 64;
const SENDS_A_TURN: usize = 32;
const READ_BUFFER: usize = 64 * 1024;
/// A connection is opened ahead of its request by this many times what the last one took, within
/// these bounds.
const LEAD_CONNECTS: u32 = 4;
const SHORTEST_LEAD: Duration = Duration::from_millis(50);
const LONGEST_LEAD: Duration = Duration::from_millis(1500);

/// A session of an open loop, and when it is due.
pub(super) struct Planned {
    pub(super) at: u64,
    pub(super) replica: u32,
    pub(super) job: Job,
    pub(super) sample: Option<Sample>,
    /// The size of a file's own text in it. Made-up prompts share theirs.
    pub(super) bytes: usize,
}

/// Held for a measured request of an open loop, from when it is planned until it has ended.
pub(super) struct Pending {
    _count: Rc<()>,
}

/// What a thread measured since its last report.
#[derive(Default)]
pub(super) struct Report {
    pub(super) interval: Interval,
    pub(super) checkpoint: Option<Checkpoint>,
}

pub(super) struct Thread {
    pub(super) timeout: Timeout,
    last_send_ns: u64,
    pub(super) deadline_ns: u64,
    pub(super) stats: RefCell<ThreadStats>,
    pub(super) open: RefCell<OpenRequests>,
    makes_checkpoints: bool,
    pub(super) lag_monitor: RefCell<LagMonitor>,
    pub(super) pairing: Cell<Pairing>,
    pub(super) buffer: RefCell<Vec<u8>>,
    /// Streams that have had a token.
    pub(super) served: Cell<u32>,
    /// Whether the latest chunk had the kernel's stamp.
    pub(super) has_stamps: Cell<bool>,
    /// An open loop's. Each session in it keeps the loop going if it is measured.
    pub(super) cap: RefCell<Cap<(Box<Planned>, Option<Pending>)>>,
    sends: Semaphore,
    /// Each [`Pending`] holds a reference.
    pending: Rc<()>,
    latest_connect_time: Cell<Duration>,
    start: Cell<Instant>,
}

impl Thread {
    pub(super) fn new(recipe: &Recipe) -> Self {
        Self {
            timeout: Timeout(recipe.timeout),
            last_send_ns: recipe.last_send.map_or(NEVER, nanos),
            deadline_ns: recipe.deadline.map_or(NEVER, nanos),
            stats: RefCell::new(ThreadStats::new(recipe)),
            open: RefCell::default(),
            makes_checkpoints: recipe.checkpoints,
            lag_monitor: RefCell::default(),
            pairing: Cell::new(Pairing::now()),
            buffer: RefCell::new(vec![0; READ_BUFFER]),
            served: Cell::new(0),
            has_stamps: Cell::new(false),
            cap: RefCell::new(Cap::new(0, 0)),
            sends: Semaphore::new(SENDS_A_TURN),
            pending: Rc::default(),
            latest_connect_time: Cell::default(),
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

    /// This is where the agent learns when the warm-up ends.
    pub(super) fn set_window(&self, window: Window) {
        self.stats.borrow_mut().set_window(window);
    }

    pub(super) fn window_end(&self) -> u64 {
        self.stats.borrow().window.end
    }

    /// Streams that began together end together. Their next requests go out a few at a time, with
    /// the sockets read in between, or the first one's tokens would wait for the last one's send.
    pub(super) async fn take_turn(&self) {
        let _permit = self.sends.acquire().await;
        tokio::task::yield_now().await;
    }

    /// Load never outlives its coordinator, even in an agent that was frozen meanwhile.
    pub(super) async fn await_clearance(&self) {
        let clearance = self.lag_monitor.borrow_mut().clearance(self.now());
        match clearance {
            Clearance::Now => {}
            Clearance::At(time) => tokio::time::sleep_until(self.instant(time).into()).await,
            Clearance::Never => std::future::pending().await,
        }
    }

    /// Whether a closed loop's stream may begin its session number `ordinal`.
    pub(super) fn may_send(&self, ordinal: u64) -> bool {
        let now = self.now();
        now < self.window_end() && (ordinal == 0 || now < self.last_send_ns)
    }

    /// Keeps an open loop going for a request that is planned in the window.
    pub(super) fn hold_open_for(&self, planned: Option<u64>) -> Option<Pending> {
        let is_measured = self.stats.borrow().window.contains(&planned?);
        is_measured.then(|| Pending {
            _count: self.pending.clone(),
        })
    }

    pub(super) fn has_pending(&self) -> bool {
        Rc::strong_count(&self.pending) > 1
    }

    pub(super) fn connected(&self, replica: u32, took: Duration) {
        self.latest_connect_time.set(took);
        self.stats.borrow_mut().connected(replica, nanos(took));
    }

    /// How long before a planned send its connection is opened.
    pub(super) fn lead(&self) -> Duration {
        (self.latest_connect_time.get() * LEAD_CONNECTS).clamp(SHORTEST_LEAD, LONGEST_LEAD)
    }

    /// At the end of this second of the attempt.
    pub(super) fn report(&self, second: u64) -> Report {
        let interval = self.take_interval();
        let stats = self.stats.borrow();
        let mut open = self.open.borrow_mut();
        open.forget_ended();
        let is_checkpoint = self.makes_checkpoints && checkpoint::is_due(second, &stats.window);
        Report {
            interval,
            checkpoint: is_checkpoint.then(|| {
                open.checkpoint(&stats, self.cap.borrow().waiting().collect(), self.now())
            }),
        }
    }

    /// All that was measured since the last report.
    pub(super) fn take_interval(&self) -> Interval {
        let now = self.now();
        let mut stats = self.stats.borrow_mut();
        // A report covers a second, so the one made as the window opens is all warm-up.
        let is_in_window = now > stats.window.start.saturating_add(SECOND / 2);
        Interval {
            health: Some(self.lag_monitor.borrow_mut().take(now, is_in_window)),
            slots_served: self.served.get(),
            sessions_begun: self.cap.borrow().sessions_begun,
            sessions_ended: self.cap.borrow().sessions_ended,
            ..stats.take()
        }
    }
}
