//! An open loop: begins each session at its planned time, whatever has become of the others.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use tokenswarm_common::units::{MILLISECOND, nanos};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::cap::{Cap, Due};
use super::open_request::OpenRequest;
use super::pool::Pool;
use super::stream::Destination;
use super::thread::{CONNECTING, Pending, Planned, Thread};
use super::thread_stats::NEVER;
use crate::os::Timer;

/// How often to look whether the end has come.
const LOOK_NS: u64 = 20 * MILLISECOND;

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

/// By replica.
type Pools = BTreeMap<u32, Rc<Pool>>;

pub(super) struct Pacer {
    thread: Rc<Thread>,
    schedule: Schedule,
    timer: Timer,
    pools: Rc<Pools>,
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
        thread
            .cap
            .replace(Cap::new(schedule.in_flight, schedule.most_waiting_bytes));
        Ok(Self {
            thread,
            schedule,
            timer: Timer::new()?,
            pools: Rc::new(pools),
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
            connecting.extend(pool.connect_another(self.thread.cap.borrow().room as usize));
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
            thread
                .cap
                .borrow_mut()
                .give_up_overdue(&mut thread.stats.borrow_mut(), now);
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
                self.pools[&due.replica].expected.update(|count| count - 1);
                if let Some(session) = admit(&thread, due) {
                    tasks.spawn_local(send(thread.clone(), self.pools.clone(), session));
                }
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

/// None if it must wait for room under the cap, or is held back.
fn admit(thread: &Thread, planned: Box<Planned>) -> Option<(Box<Planned>, Option<Pending>)> {
    let request = OpenRequest {
        replica: planned.replica,
        asked: planned.job.asked,
        planned: Some(planned.at),
        ..OpenRequest::default()
    };
    let pending = thread.hold_open_for(request.planned);
    let due = Due {
        request,
        bytes: planned.bytes,
        session: (planned, pending),
    };
    thread
        .cap
        .borrow_mut()
        .admit(due, &mut thread.stats.borrow_mut(), thread.now())
}

/// Sends this session, and then those that wait for its place.
async fn send(thread: Rc<Thread>, pools: Rc<Pools>, first: (Box<Planned>, Option<Pending>)) {
    let mut next = Some(first);
    while let Some((planned, pending)) = next {
        // From here on, its stream keeps the loop going.
        drop(pending);
        let pool = &pools[&planned.replica];
        let mut stream = pool.take();
        stream
            .send_session(planned.job, Some(planned.at), planned.sample)
            .await;
        pool.put(stream);
        next = thread
            .cap
            .borrow_mut()
            .release(&mut thread.stats.borrow_mut(), thread.now());
    }
}
