//! An open loop: begins each session at its planned time, whatever has become of the others.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use tokenswarm_common::units::{SECOND, nanos};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use super::flight::Flight;
use super::pool::Pool;
use super::sample::Sample;
use super::stream::Destination;
use super::thread::{CONNECTING, Pending, Thread};
use crate::os::Timer;
use crate::prompt::job::Job;

/// At most this many sessions wait for the cap on one thread. Further ones are held back at once.
const MOST_WAITING: u32 = 10_000;
/// How often to look whether the end has come.
const LOOK_NS: u64 = 20_000_000;

pub(super) struct Planned {
    pub(super) at: u64,
    pub(super) replica: u32,
    pub(super) job: Job,
    pub(super) sample: Option<Sample>,
}

/// One thread's part of the schedule.
pub(super) struct Schedule {
    /// In order.
    pub(super) sessions: mpsc::Receiver<Box<Planned>>,
    /// Every session before this time has been put in its channel.
    pub(super) made_until: Arc<AtomicU64>,
    pub(super) in_flight: u32,
    pub(super) destinations: BTreeMap<u32, Arc<Destination>>,
}

struct Gate {
    room: Semaphore,
    waiting: Cell<u32>,
}

pub(super) struct Pacer {
    thread: Rc<Thread>,
    schedule: Schedule,
    timer: Timer,
    gate: Rc<Gate>,
    pools: BTreeMap<u32, Rc<Pool>>,
    /// Sessions for which a connection has been seen to, and the first for which it hasn't.
    near: VecDeque<Box<Planned>>,
    far: Option<Box<Planned>>,
}

impl Pacer {
    pub(super) fn new(thread: Rc<Thread>, schedule: Schedule) -> io::Result<Self> {
        let pools = schedule
            .destinations
            .iter()
            .map(|(replica, destination)| {
                (*replica, Pool::new(thread.clone(), destination.clone()))
            })
            .collect();
        let gate = Rc::new(Gate {
            room: Semaphore::new(schedule.in_flight as usize),
            waiting: Cell::new(0),
        });
        Ok(Self {
            thread,
            schedule,
            timer: Timer::new()?,
            gate,
            pools,
            near: VecDeque::new(),
            far: None,
        })
    }

    /// Opens the first sessions' connections. The very first tells how long that takes.
    pub(super) async fn prepare(&mut self) {
        for pool in self.pools.values() {
            let mut stream = pool.take();
            stream.prepare().await;
            pool.put(stream);
        }
        futures_util::stream::iter(self.look_ahead(0))
            .for_each_concurrent(CONNECTING, |connecting| connecting)
            .await;
    }

    fn look_ahead(&mut self, now: u64) -> Vec<impl Future<Output = ()> + use<>> {
        let (horizon, mut connecting) = (now + nanos(self.thread.lead()), Vec::new());
        loop {
            self.far = self
                .far
                .take()
                .or_else(|| self.schedule.sessions.try_recv().ok());
            let Some(next) = self.far.take_if(|next| next.at <= horizon) else {
                return connecting;
            };
            let pool = &self.pools[&next.replica];
            pool.expected.update(|count| count + 1);
            connecting.extend(pool.stock(self.gate.room.available_permits()));
            self.near.push_back(next);
        }
    }

    /// After the window the load goes on for as long as a measured request does, so the last ones meet the same load.
    pub(super) async fn run(mut self) -> io::Result<()> {
        let (thread, mut tasks) = (self.thread.clone(), JoinSet::new());
        loop {
            let made_until = self.schedule.made_until.load(Ordering::Acquire);
            let (now, end) = (thread.now(), thread.ledger.borrow().window.end);
            self.look_ahead(now)
                .into_iter()
                .for_each(|connecting| drop(tasks.spawn_local(connecting)));
            let next_at = self
                .near
                .front()
                .or(self.far.as_ref())
                .map_or(made_until, |next| next.at);
            if (now >= end && next_at >= end && thread.awaits_none())
                || (next_at == u64::MAX && tasks.is_empty())
            {
                return Ok(());
            }
            while let Some(due) = self.near.pop_front_if(|next| next.at <= now) {
                let pool = self.pools[&due.replica].clone();
                pool.expected.update(|count| count - 1);
                let waiting = thread.awaits(Some(due.at));
                tasks.spawn_local(attend(
                    thread.clone(),
                    self.gate.clone(),
                    pool,
                    due,
                    waiting,
                ));
            }
            while let Some(ended) = tasks.try_join_next() {
                ended?;
            }
            let stocking = self
                .far
                .as_ref()
                .map(|next| next.at.saturating_sub(nanos(thread.lead()) / 2));
            let wake = self
                .near
                .front()
                .map(|next| next.at)
                .into_iter()
                .chain(stocking)
                .fold(now + LOOK_NS, u64::min);
            tokio::select! {
                biased;
                slept = self.timer.sleep_until(thread.instant(wake)) => slept?,
                Some(next) = self.schedule.sessions.recv(), if self.far.is_none() => self.far = Some(next),
            }
            // A timer that was overdue didn't wait, and the sessions have yet to be sent.
            if wake <= now {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Waits for room under the cap, and sends the session.
async fn attend(
    thread: Rc<Thread>,
    gate: Rc<Gate>,
    pool: Rc<Pool>,
    due: Box<Planned>,
    waiting: Option<Pending>,
) {
    let Planned {
        at,
        replica,
        job,
        sample,
    } = *due;
    let flight = Flight {
        replica,
        asked: job.asked,
        planned: Some(at),
        ..Flight::default()
    };

    thread.ledger.borrow_mut().take_up(&flight, thread.now());
    thread.sessions.update(|(begun, ended)| (begun + 1, ended));
    let mut permit = gate.room.try_acquire().ok();
    if permit.is_none() && gate.waiting.get() < MOST_WAITING {
        gate.waiting.update(|count| count + 1);
        let give_up_at = || thread.ledger.borrow().give_up_at(&flight);
        let mut turn = pin!(gate.room.acquire());
        while permit.is_none() && thread.now() < give_up_at() {
            permit = timeout_at(
                thread
                    .instant(give_up_at().min(thread.now() + SECOND))
                    .into(),
                &mut turn,
            )
            .await
            .ok()
            .and_then(Result::ok);
        }
        gate.waiting.update(|count| count - 1);
        thread.ledger.borrow_mut().count(&flight, at, |counts| {
            counts.delayed += u64::from(permit.is_some())
        });
    }
    drop(waiting);
    if permit.is_some() {
        let mut stream = pool.take();
        Box::pin(stream.converse(job, Some(at), sample)).await;
        pool.put(stream);
    } else {
        thread.ledger.borrow_mut().hold_back(&flight, thread.now());
    }
    thread.sessions.update(|(begun, ended)| (begun, ended + 1));
}
