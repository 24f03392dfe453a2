//! A load thread: a runtime of its own that owns its connections and its books.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Interval, Recipe, Window};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::clock::Pairing;
use super::ledger::Ledger;
use super::pulse::Pulse;
use super::schedule::{Pacer, Schedule};
use super::slot::Slot;
use super::stream::Stream;
use crate::os::Timer;

/// Connections are opened this many at a time, which stays under any server's backlog.
pub(super) const CONNECTING: usize = 64;

/// What the coordinator has said so far. A thread also stops when the sender is gone.
#[derive(Clone, Copy, Default)]
pub(super) struct Orders {
    pub(super) start: Option<Instant>,
    pub(super) window: Option<Window>,
    pub(super) is_cancelled: bool,
}

/// The part of a recipe that every stream obeys.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) timeout_ns: u64,
    last_send_ns: u64,
    deadline_ns: u64,
}

/// A thread's part of the load.
pub(super) enum Share {
    Closed(Vec<Slot>),
    Open(Schedule),
}

/// Held for a measured request of an open loop, from when it is planned until it has ended.
pub(super) struct Pending {
    _count: Rc<()>,
}

/// What a thread's streams share.
pub(super) struct Thread {
    pub(super) limits: Limits,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) pulse: RefCell<Pulse>,
    pub(super) pairing: Cell<Pairing>,
    pub(super) buffer: RefCell<Vec<u8>>,
    pub(super) served: Cell<u32>,
    /// Begun and ended, in an open loop.
    pub(super) sessions: Cell<(u64, u64)>,
    pending: Rc<()>,
    /// Of the latest connection.
    connect_time: Cell<Duration>,
    start: Cell<Instant>,
}

impl Thread {
    pub(super) fn now(&self) -> u64 {
        self.since_start(Instant::now())
    }

    pub(super) fn since_start(&self, at: Instant) -> u64 {
        nanos(at.saturating_duration_since(self.start.get()))
    }

    pub(super) fn instant(&self, since_start: u64) -> Instant {
        self.start.get() + Duration::from_nanos(since_start)
    }

    pub(super) fn may_send(&self, ordinal: u64) -> bool {
        let now = self.now();
        now < self.ledger.borrow().window.end && (ordinal == 0 || now < self.limits.last_send_ns)
    }

    pub(super) fn awaits(&self, planned: Option<u64>) -> Option<Pending> {
        planned.filter(|at| self.ledger.borrow().window.contains(at)).map(|_| Pending { _count: self.pending.clone() })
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

    fn report(&self, last: bool) -> Interval {
        let (now, mut ledger) = (self.now(), self.ledger.borrow_mut());
        let health = self.pulse.borrow_mut().take(now, now > ledger.window.start.saturating_add(SECOND / 2));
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

    fn obey(&self, window: Window) {
        let start = u64::from(window.start_s) * SECOND;
        let end = if window.length_ns == 0 { u64::MAX } else { start.saturating_add(window.length_ns) };
        self.ledger.borrow_mut().window = start..end;
    }
}

/// Runs the share on the calling thread. The first report says that it is ready; then one comes each second.
pub(super) fn run(
    share: Share,
    recipe: &Recipe,
    orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Interval>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let or_never = |limit| if limit == 0 { u64::MAX } else { limit };
    let thread = Rc::new(Thread {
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
        start: Cell::new(Instant::now()),
    });
    LocalSet::new().block_on(&runtime, work(&thread, share, orders, reports))?;
    let _ = reports.send(thread.report(true));
    Ok(())
}

async fn work(
    thread: &Rc<Thread>,
    share: Share,
    mut orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Interval>,
) -> io::Result<()> {
    let timer = Timer::new()?;
    let (slots, mut pacer) = match share {
        Share::Closed(slots) => (slots, None),
        Share::Open(schedule) => (Vec::new(), Some(Pacer::new(thread.clone(), schedule)?)),
    };
    let mut streams: Vec<_> =
        slots.iter().map(|slot| Stream::new(thread.clone(), slot.destination.clone(), slot.number)).collect();
    let connecting = async {
        futures_util::stream::iter(&mut streams).for_each_concurrent(CONNECTING, Stream::prepare).await;
        if let Some(pacer) = &mut pacer {
            pacer.prepare().await;
        }
    };
    tokio::select! {
        _ = timeout(Duration::from_secs(20), connecting) => drop(reports.send(Interval::default())),
        _ = orders.wait_for(|orders| orders.is_cancelled) => return Ok(()),
    }
    let told = orders.wait_for(|orders| orders.start.is_some() || orders.is_cancelled).await.map(|orders| *orders);
    let Ok(Orders { start: Some(start), window, is_cancelled: false }) = told else { return Ok(()) };
    thread.start.set(start);
    window.inspect(|window| thread.obey(*window));
    thread.pulse.borrow_mut().take(0, false);
    timer.sleep_until(start).await?;

    let pulse = tokio::task::spawn_local(beat(thread.clone(), timer));
    let mut tasks = JoinSet::new();
    for (slot, stream) in slots.into_iter().zip(streams) {
        tasks.spawn_local(slot.run(stream).map(Ok));
    }
    // An open loop knows itself when its window's requests have ended.
    let is_open = pacer.map(|pacer| tasks.spawn_local(pacer.run())).is_some();
    let mut next_report = SECOND;
    loop {
        let end = if is_open { u64::MAX } else { thread.ledger.borrow().window.end }.min(thread.limits.deadline_ns);
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(ended) => ended??,
                None => break,
            },
            changed = orders.changed() => match changed.map(|()| *orders.borrow()) {
                Ok(Orders { window, is_cancelled: false, .. }) => drop(window.inspect(|window| thread.obey(*window))),
                _ => break,
            },
            () = sleep_until(thread.instant(next_report.min(end)).into()) => {
                // Chunks that arrived in time may be unread yet. Two turns of the event loop take them in.
                sleep(Duration::from_millis(1)).await;
                sleep(Duration::from_millis(1)).await;
                if end <= next_report {
                    break;
                }
                next_report += SECOND;
                let _ = reports.send(thread.report(false));
            }
        }
    }
    tasks.shutdown().await;
    if pulse.is_finished() { pulse.await? } else { Ok(()) }
}

async fn beat(thread: Rc<Thread>, timer: Timer) -> io::Result<()> {
    loop {
        let (now, gap) = (thread.now(), thread.ledger.borrow().typical_gap());
        let in_window = thread.ledger.borrow().window.contains(&now);
        let due = thread.pulse.borrow_mut().beat(now, gap, in_window);
        thread.pairing.set(Pairing::now());
        timer.sleep_until(thread.instant(due)).await?;
    }
}
