//! A load thread: a runtime of its own that owns its connections and its books.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Interval, Window};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::clock::Pairing;
use super::ledger::Ledger;
use super::pulse::Pulse;
use super::slot::{Slot, Stream};
use crate::os::Timer;

/// Connections are opened this many at a time, which stays under any server's backlog.
const CONNECTING: usize = 64;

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
    pub(super) prompt_tokens: u32,
    pub(super) max_tokens: u32,
    pub(super) tokens_per_chunk: f64,
    pub(super) timeout_ns: u64,
    pub(super) last_send_ns: u64,
    pub(super) deadline_ns: u64,
}

/// What a thread's streams share.
pub(super) struct Thread {
    pub(super) limits: Limits,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) pulse: RefCell<Pulse>,
    pub(super) pairing: Cell<Pairing>,
    pub(super) buffer: RefCell<Vec<u8>>,
    pub(super) served: Cell<u32>,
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

    fn report(&self, last: bool) -> Interval {
        let (now, mut ledger) = (self.now(), self.ledger.borrow_mut());
        let health = self.pulse.borrow_mut().take(now, now > ledger.window.start.saturating_add(SECOND / 2));
        Interval {
            last,
            series: ledger.take(),
            health: Some(health),
            slots_served: self.served.get(),
            ..Interval::default()
        }
    }

    fn obey(&self, window: Window) {
        let start = u64::from(window.start_s) * SECOND;
        let end = if window.length_ns == 0 { u64::MAX } else { start.saturating_add(window.length_ns) };
        self.ledger.borrow_mut().window = start..end;
    }
}

/// Runs the slots on the calling thread. The first report says that it is ready; then one comes each second.
pub(super) fn run(
    slots: Vec<Slot>,
    limits: Limits,
    orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Interval>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let thread = Rc::new(Thread {
        limits,
        ledger: RefCell::new(Ledger::new(limits.prompt_tokens, limits.tokens_per_chunk)),
        pulse: RefCell::default(),
        pairing: Cell::new(Pairing::now()),
        buffer: RefCell::new(vec![0; 64 * 1024]),
        served: Cell::new(0),
        start: Cell::new(Instant::now()),
    });
    LocalSet::new().block_on(&runtime, work(&thread, slots, orders, reports))?;
    let _ = reports.send(thread.report(true));
    Ok(())
}

async fn work(
    thread: &Rc<Thread>,
    slots: Vec<Slot>,
    mut orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Interval>,
) -> io::Result<()> {
    let timer = Timer::new()?;
    let mut streams: Vec<_> = slots.into_iter().map(|slot| Stream::new(slot, thread.clone())).collect();
    let connecting = futures_util::stream::iter(&mut streams).for_each_concurrent(CONNECTING, Stream::prepare);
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
    streams.into_iter().for_each(|stream| drop(tasks.spawn_local(stream.run())));
    let mut next_report = SECOND;
    loop {
        let end = thread.ledger.borrow().window.end.min(thread.limits.deadline_ns);
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(ended) => ended?,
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
