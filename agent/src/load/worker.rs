//! A load thread's life, on a runtime of its own: connect, start with the others, report each second.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Interval, Recipe, Window};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::clock::Pairing;
use super::rest;
use super::schedule::{Pacer, Schedule};
use super::slot::Slot;
use super::stream::Stream;
use super::thread::{CONNECTING, Thread};
use crate::os::Timer;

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

/// Runs the share on the calling thread. The first report says that it is ready; then one comes each second.
pub(super) fn run(
    share: Share,
    recipe: &Recipe,
    orders: watch::Receiver<Orders>,
    reports: &mpsc::UnboundedSender<Interval>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .on_thread_park(rest::finish_turn)
        .enable_all()
        .build()?;
    let thread = Rc::new(Thread::new(recipe));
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
    let mut streams: Vec<_> = slots
        .iter()
        .map(|slot| Stream::new(thread.clone(), slot.destination.clone(), slot.number))
        .collect();
    let connecting = async {
        futures_util::stream::iter(&mut streams)
            .for_each_concurrent(CONNECTING, Stream::prepare)
            .await;
        if let Some(pacer) = &mut pacer {
            pacer.prepare().await;
        }
    };
    tokio::select! {
        _ = timeout(Duration::from_secs(20), connecting) => drop(reports.send(Interval::default())),
        _ = orders.wait_for(|orders| orders.is_cancelled) => return Ok(()),
    }
    let told = orders
        .wait_for(|orders| orders.start.is_some() || orders.is_cancelled)
        .await
        .map(|orders| *orders);
    let Ok(Orders {
        start: Some(start),
        window,
        is_cancelled: false,
    }) = told
    else {
        return Ok(());
    };
    thread.start_at(start);
    window.inspect(|window| thread.obey(*window));
    thread.pulse.borrow_mut().take(0, false);
    timer.sleep_until(start).await?;

    let pulse = tokio::task::spawn_local(beat(thread.clone(), timer, slots.len()));
    let mut tasks = JoinSet::new();
    for (slot, stream) in slots.into_iter().zip(streams) {
        tasks.spawn_local(slot.run(stream).map(Ok));
    }
    // An open loop knows itself when its window's requests have ended.
    let is_open = pacer.map(|pacer| tasks.spawn_local(pacer.run())).is_some();
    let mut next_report = SECOND;
    loop {
        let end = if is_open {
            u64::MAX
        } else {
            thread.ledger.borrow().window.end
        }
        .min(thread.limits.deadline_ns);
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
    if pulse.is_finished() {
        pulse.await?
    } else {
        Ok(())
    }
}

async fn beat(thread: Rc<Thread>, timer: Timer, closed_streams: usize) -> io::Result<()> {
    loop {
        let (now, gap) = (thread.now(), thread.ledger.borrow().typical_gap());
        let in_window = thread.ledger.borrow().window.contains(&now);
        let due = thread.pulse.borrow_mut().beat(now, gap, in_window);
        rest::allow(rest::suits(closed_streams, thread.has_stamps.get(), gap));
        thread.pairing.set(Pairing::now());
        timer.sleep_until(thread.instant(due)).await?;
    }
}
