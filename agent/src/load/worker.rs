//! A load thread's life, on a runtime of its own: connect, start with the others, report each
//! second.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tokenswarm_common::protocol::{Recipe, Window};
use tokenswarm_common::tally::Interval;
use tokenswarm_common::units::SECOND;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::clock::Pairing;
use super::closed_loop::Slot;
use super::lag_monitor::Clearance;
use super::open_loop::{Pacer, Schedule};
use super::stream::Stream;
use super::thread::{CONNECTING, Report, Thread};
use super::thread_stats::NEVER;
use super::wake_batching;
use crate::os::Timer;

/// Streams that haven't connected by then try again at their first request.
const CONNECTING_PATIENCE: Duration = Duration::from_secs(20);

/// What the coordinator has said so far. A thread also stops when the sender is gone.
#[derive(Clone, Copy, Default)]
pub(super) struct Orders {
    pub(super) start: Option<Instant>,
    pub(super) window: Option<Window>,
    pub(super) is_cancelled: bool,
}

/// A thread's part of the load.
pub(super) enum Share {
    Closed(Vec<Slot>),
    Open(Schedule),
}

/// Runs the share on the calling thread. The first report says that it is ready; then one comes
/// each second.
pub(super) fn run(
    share: Share,
    recipe: &Recipe,
    orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Report>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .on_thread_park(wake_batching::finish_turn)
        .enable_all()
        .build()?;
    let thread = Rc::new(Thread::new(recipe));
    LocalSet::new().block_on(&runtime, work(&thread, share, orders, reports))?;
    let interval = Interval {
        last: true,
        ..thread.take_interval()
    };
    let _ = reports.send(Report {
        interval,
        checkpoint: None,
    });
    Ok(())
}

/// A share, with its connections.
enum Connected {
    Closed(Vec<(Slot, Stream)>),
    Open(Pacer),
}

impl Connected {
    fn new(thread: &Rc<Thread>, share: Share) -> io::Result<Self> {
        match share {
            Share::Open(schedule) => Pacer::new(thread.clone(), schedule).map(Self::Open),
            Share::Closed(slots) => {
                let with_stream = |slot: Slot| {
                    let stream = Stream::new(thread.clone(), slot.destination.clone(), slot.number);
                    (slot, stream)
                };
                Ok(Self::Closed(slots.into_iter().map(with_stream).collect()))
            }
        }
    }

    async fn connect(&mut self) {
        match self {
            Self::Open(pacer) => pacer.connect().await,
            Self::Closed(slots) => {
                let streams =
                    futures_util::stream::iter(slots.iter_mut().map(|(_, stream)| stream));
                streams
                    .for_each_concurrent(CONNECTING, Stream::connect_ahead)
                    .await;
            }
        }
    }

    fn closed_streams(&self) -> usize {
        match self {
            Self::Closed(slots) => slots.len(),
            Self::Open(_) => 0,
        }
    }

    fn start(self) -> JoinSet<io::Result<()>> {
        let mut tasks = JoinSet::new();
        match self {
            Self::Open(pacer) => {
                tasks.spawn_local(pacer.run());
            }
            Self::Closed(slots) => {
                for (slot, stream) in slots {
                    tasks.spawn_local(slot.run(stream).map(Ok));
                }
            }
        }
        tasks
    }
}

async fn work(
    thread: &Rc<Thread>,
    share: Share,
    mut orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Report>,
) -> io::Result<()> {
    let timer = Timer::new()?;
    let mut load = Connected::new(thread, share)?;
    tokio::select! {
        _ = timeout(CONNECTING_PATIENCE, load.connect()) => {}
        _ = orders.wait_for(|orders| orders.is_cancelled) => return Ok(()),
    }
    let _ = reports.send(Report::default());

    let current = orders
        .wait_for(|orders| orders.start.is_some() || orders.is_cancelled)
        .await
        .map(|orders| *orders);
    let Ok(Orders {
        start: Some(start),
        window,
        is_cancelled: false,
    }) = current
    else {
        return Ok(());
    };
    thread.start_at(start);
    if let Some(window) = window {
        thread.set_window(window);
    }
    // The wait for a core counts from here.
    thread.lag_monitor.borrow_mut().take(0, false);
    timer.sleep_until(start).await?;

    let is_open = matches!(load, Connected::Open(_));
    let mut monitor =
        tokio::task::spawn_local(monitor_lag(thread.clone(), timer, load.closed_streams()));
    let mut tasks = load.start();
    let mut next_report = SECOND;
    loop {
        // An open loop knows itself when its window's requests have ended.
        let end = if is_open { NEVER } else { thread.window_end() };
        let end = end.min(thread.deadline_ns);
        tokio::select! {
            // It ends only if the thread has failed.
            failed = &mut monitor => return failed?,
            ended = tasks.join_next() => match ended {
                Some(ended) => ended??,
                None => break,
            },
            changed = orders.changed() => {
                let current = *orders.borrow();
                if changed.is_err() || current.is_cancelled {
                    break;
                }
                if let Some(window) = current.window {
                    thread.set_window(window);
                }
            }
            () = sleep_until(thread.instant(next_report.min(end)).into()) => {
                read_what_has_arrived().await;
                if end <= next_report {
                    break;
                }
                let _ = reports.send(thread.report(next_report / SECOND));
                next_report += SECOND;
            }
        }
    }
    tasks.shutdown().await;
    Ok(())
}

/// Chunks that arrived in time may be unread yet. Two turns of the event loop take them in.
async fn read_what_has_arrived() {
    sleep(Duration::from_millis(1)).await;
    sleep(Duration::from_millis(1)).await;
}

async fn monitor_lag(thread: Rc<Thread>, timer: Timer, closed_streams: usize) -> io::Result<()> {
    loop {
        let now = thread.now();
        let gap = thread.stats.borrow().typical_gap();
        let is_in_window = thread.stats.borrow().window.contains(&now);
        let due = thread.lag_monitor.borrow_mut().beat(now, gap, is_in_window);
        if thread.lag_monitor.borrow_mut().clearance(now) == Clearance::Never {
            return Err(io::Error::other(
                "it was paused for so long that its coordinator may have given it up, so it sends \
                 nothing more",
            ));
        }
        wake_batching::allow(wake_batching::suits(
            closed_streams,
            thread.has_stamps.get(),
            gap,
        ));
        thread.pairing.set(Pairing::now());
        timer.sleep_until(thread.instant(due)).await?;
    }
}
