//! An open loop: begins each session at its planned time, whatever has become of the others.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use tokenswarm_common::units::{MILLISECOND, SECOND, nanos};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use super::open_request::OpenRequest;
use super::pool::Pool;
use super::sample::Sample;
use super::stream::Destination;
use super::thread::{CONNECTING, Pending, Thread};
use super::thread_stats::NEVER;
use crate::os::Timer;
use crate::prompt::job::Job;

/// At most this many sessions wait for the cap on one thread. Further ones are held back at once.
const MOST_WAITING: u32 = 10_000;
/// How often to look whether the end has come.
const LOOK_NS: u64 = 20 * MILLISECOND;

/// A session, and when it is due.
pub(super) struct Planned {
    pub(super) at: u64,
    pub(super) replica: u32,
    pub(super) job: Job,
    pub(super) sample: Option<Sample>,
    /// The size of a file's own text in it. Made-up prompts share theirs.
    pub(super) bytes: usize,
}

/// One thread's part of the schedule.
pub(super) struct Schedule {
    /// In order.
    pub(super) sessions: mpsc::Receiver<Box<Planned>>,
    /// Every session before this time has been put in its channel. It is [`NEVER`] once there are
    /// no more.
    pub(super) made_until: Arc<AtomicU64>,
    pub(super) in_flight: u32,
    /// The most of a file's text that may wait for the cap. Further sessions are held back at once.
    pub(super) most_waiting_bytes: usize,
    pub(super) destinations: BTreeMap<u32, Arc<Destination>>,
}

/// The cap on sessions in flight.
struct Cap {
    room: Semaphore,
    waiting: Cell<u32>,
    waiting_bytes: Cell<usize>,
    most_waiting_bytes: usize,
}

impl Cap {
    fn has_room_to_wait(&self) -> bool {
        self.waiting.get() < MOST_WAITING && self.waiting_bytes.get() < self.most_waiting_bytes
    }
}

pub(super) struct Pacer {
    thread: Rc<Thread>,
    schedule: Schedule,
    timer: Timer,
    cap: Rc<Cap>,
    pools: BTreeMap<u32, Rc<Pool>>,
    /// Sessions that are so soon due that their connections are being opened.
    near: VecDeque<Box<Planned>>,
    /// The first session after those.
    far: Option<Box<Planned>>,
}

impl Pacer {
    pub(super) fn new(thread: Rc<Thread>, schedule: Schedule) -> io::Result<Self> {
        let mut pools = BTreeMap::new();
        for (replica, destination) in &schedule.destinations {
            pools.insert(*replica, Pool::new(thread.clone(), destination.clone()));
        }
        let cap = Rc::new(Cap {
            room: Semaphore::new(schedule.in_flight as usize),
            waiting: Cell::new(0),
            waiting_bytes: Cell::new(0),
            most_waiting_bytes: schedule.most_waiting_bytes,
        });
        Ok(Self {
            thread,
            schedule,
            timer: Timer::new()?,
            cap,
            pools,
            near: VecDeque::new(),
            far: None,
        })
    }

    /// Opens the first sessions' connections. The very first tells how long that takes.
    pub(super) async fn connect(&mut self) {
        for pool in self.pools.values() {
            let mut stream = pool.take();
            stream.connect_ahead().await;
            pool.put(stream);
        }
        futures_util::stream::iter(self.look_ahead(0))
            .for_each_concurrent(CONNECTING, |connecting| connecting)
            .await;
    }

    /// Moves the sessions that have come near, and returns the work of connecting for them.
    fn look_ahead(&mut self, now: u64) -> Vec<impl Future<Output = ()> + use<>> {
        let horizon = now + nanos(self.thread.lead());
        let mut connecting = Vec::new();
        loop {
            if self.far.is_none() {
                self.far = self.schedule.sessions.try_recv().ok();
            }
            let Some(next) = self.far.take_if(|next| next.at <= horizon) else {
                return connecting;
            };
            let pool = &self.pools[&next.replica];
            pool.expected.update(|count| count + 1);
            connecting.extend(pool.connect_another(self.cap.room.available_permits()));
            self.near.push_back(next);
        }
    }

    /// After the window the load goes on for as long as a measured request does, so the last ones
    /// meet the same load.
    pub(super) async fn run(mut self) -> io::Result<()> {
        let thread = self.thread.clone();
        let mut tasks = JoinSet::new();
        loop {
            // Read before the channel is, so that no session before it can be missed.
            let made_until = self.schedule.made_until.load(Ordering::Acquire);
            let now = thread.now();
            let end = thread.window_end();
            for connecting in self.look_ahead(now) {
                tasks.spawn_local(connecting);
            }

            let next_at = self
                .near
                .front()
                .or(self.far.as_ref())
                .map_or(made_until, |next| next.at);
            let is_window_over = now >= end && next_at >= end && !thread.has_pending();
            let has_sent_all = next_at == NEVER && tasks.is_empty();
            if is_window_over || has_sent_all {
                return Ok(());
            }

            while let Some(due) = self.near.pop_front_if(|next| next.at <= now) {
                let pool = self.pools[&due.replica].clone();
                pool.expected.update(|count| count - 1);
                let pending = thread.hold_open_for(Some(due.at));
                tasks.spawn_local(send(thread.clone(), self.cap.clone(), pool, due, pending));
            }
            while let Some(ended) = tasks.try_join_next() {
                ended?;
            }

            let wake = self.next_wake(now);
            tokio::select! {
                biased;
                slept = self.timer.sleep_until(thread.instant(wake)) => slept?,
                Some(next) = self.schedule.sessions.recv(), if self.far.is_none() => {
                    self.far = Some(next);
                }
            }
            // A timer that was overdue didn't wait, and the sessions have yet to be sent.
            if wake <= now {
                tokio::task::yield_now().await;
            }
        }
    }

    /// For the next send, the next connection or the next look, whichever comes first.
    fn next_wake(&self, now: u64) -> u64 {
        let send = self.near.front().map_or(NEVER, |next| next.at);
        let half_lead = nanos(self.thread.lead()) / 2;
        let connect = self
            .far
            .as_ref()
            .map_or(NEVER, |next| next.at.saturating_sub(half_lead));
        send.min(connect).min(now + LOOK_NS)
    }
}

/// Sends a session as soon as there is room under the cap.
async fn send(
    thread: Rc<Thread>,
    cap: Rc<Cap>,
    pool: Rc<Pool>,
    due: Box<Planned>,
    pending: Option<Pending>,
) {
    let Planned {
        at,
        replica,
        job,
        sample,
        bytes,
    } = *due;
    let request = OpenRequest {
        replica,
        asked: job.asked,
        planned: Some(at),
        ..OpenRequest::default()
    };
    thread.stats.borrow_mut().take_up(&request, thread.now());
    thread.sessions_begun.update(|count| count + 1);

    let mut permit = cap.room.try_acquire().ok();
    if permit.is_none() && cap.has_room_to_wait() {
        cap.waiting.update(|count| count + 1);
        cap.waiting_bytes.update(|all| all + bytes);
        permit = wait_for_room(&thread, &cap, &request).await;
        cap.waiting.update(|count| count - 1);
        cap.waiting_bytes.update(|all| all - bytes);
        thread.stats.borrow_mut().count(&request, at, |counts| {
            counts.delayed += u64::from(permit.is_some())
        });
    }
    drop(pending);

    if permit.is_some() {
        let mut stream = pool.take();
        // Boxed, so that a session that only waits takes little memory.
        Box::pin(stream.send_session(job, Some(at), sample)).await;
        pool.put(stream);
    } else {
        thread.stats.borrow_mut().hold_back(&request, thread.now());
    }
    thread.sessions_ended.update(|count| count + 1);
}

/// None once the request is given up. That time is looked at each second, since the window can be
/// shortened.
async fn wait_for_room<'a>(
    thread: &Thread,
    cap: &'a Cap,
    request: &OpenRequest,
) -> Option<SemaphorePermit<'a>> {
    let listed = Rc::new(*request);
    thread.open.borrow_mut().add_waiting(&listed);
    let mut turn = pin!(cap.room.acquire());
    loop {
        let give_up_at = thread.stats.borrow().give_up_at(request);
        if thread.now() >= give_up_at {
            return None;
        }
        let next_look = thread.instant(give_up_at.min(thread.now() + SECOND));
        if let Ok(permit) = timeout_at(next_look.into(), &mut turn).await {
            return permit.ok();
        }
    }
}
