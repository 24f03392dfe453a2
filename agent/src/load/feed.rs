//! Makes the sessions ahead of their time, off the measuring threads, and hands them to those.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokenswarm_common::protocol::{self, Assignment};
use tokenswarm_common::traffic::{Arrivals, Session};
use tokenswarm_common::units::SECOND;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::closed_loop::{Slot, Source, Work};
use super::open_loop::Schedule;
use super::play::Play;
use super::sample::{Sample, Sampler};
use super::stream::Destination;
use super::thread::Planned;
use super::thread_stats::NEVER;
use super::worker::{Orders, Share};
use crate::prompt::factory::{Place, RequestFactory};
use crate::prompt::head::Head;
use crate::prompt::job::Job;
use crate::prompt::layout::Layout;
use crate::prompt::own_text::OwnText;

/// One more thread is started for this many streams or requests a second, as far as there are
/// cores.
const STREAMS_A_THREAD: usize = 256;
const RATE_A_THREAD: f64 = 50.0;
/// An open loop's sessions are made this long before they are due, and at most this many for each
/// thread.
const AHEAD_NS: u64 = 2 * SECOND;
const MOST_AHEAD: usize = 4096;
/// Of a file's text, in all of an agent's sessions that wait for the cap.
pub(super) const MOST_WAITING_BYTES: usize = 32 << 20;

/// A file's rows as they come from the coordinator. None stands for a break in them.
pub(crate) type Rows = BoxStream<'static, Option<Session>>;

pub(super) struct Replica {
    pub(super) head: Arc<Head>,
    /// In its place, for the classes of a mix that has tenants.
    pub(super) class_heads: Vec<Arc<Head>>,
    pub(super) destination: Arc<Destination>,
}

/// Where the sessions of one of an open loop's slots go.
struct Lane {
    replica: u32,
    thread: mpsc::Sender<Box<Planned>>,
}

pub(super) struct Feed {
    assignment: Arc<Assignment>,
    factory: Arc<RequestFactory>,
    sampler: Sampler,
    replicas: BTreeMap<u32, Replica>,
    rows: Option<Mutex<Rows>>,
    has_lost_rows: AtomicBool,
}

impl Feed {
    pub(super) fn new(
        assignment: Arc<Assignment>,
        replicas: BTreeMap<u32, Replica>,
        sampler: Sampler,
        rows: Option<Rows>,
        text: Option<Arc<OwnText>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            factory: RequestFactory::new(&assignment.recipe, assignment.fleet_slots)
                .with_text(text)
                .into(),
            assignment,
            sampler,
            replicas,
            rows: rows.map(Mutex::new),
            has_lost_rows: false.into(),
        })
    }

    pub(super) fn has_lost_rows(&self) -> bool {
        self.has_lost_rows.load(Ordering::Relaxed)
    }

    /// A share for each thread. The first sessions are ready when this returns.
    pub(super) async fn shares(
        self: &Arc<Self>,
        cores: usize,
        orders: watch::Receiver<Orders>,
    ) -> Vec<Share> {
        match self.assignment.recipe.arrivals() {
            Some(arrivals) => self.open_shares(arrivals, cores, orders).await,
            None => self.closed_shares(cores).await,
        }
    }

    /// The session at this place, or else the file's next row. So rows go to whichever of this
    /// agent's slots is free.
    async fn next_session(&self, place: Place) -> Option<Session> {
        let Some(rows) = &self.rows else {
            return Some(self.factory.session(place));
        };
        let row = rows.lock().await.next().await?;
        if row.is_none() {
            self.has_lost_rows.store(true, Ordering::Relaxed);
        }
        row
    }

    /// Yields afterwards, since a long prompt takes a while and the link shares these threads.
    async fn make(&self, replica: u32, session: &Session) -> (Job, Option<Sample>) {
        let sample = self.sampler.choose(self.factory.place_of(session.index));
        let traceparent = sample.as_ref().map(|sample| sample.span.traceparent());
        let replica = &self.replicas[&replica];
        let is_of_a_mix = !self.assignment.recipe.classes().is_empty();
        let head = replica
            .class_heads
            .get(session.class as usize)
            .filter(|_| is_of_a_mix)
            .unwrap_or(&replica.head);
        let job = self.factory.make(head, session, traceparent);
        tokio::task::yield_now().await;
        (job, sample)
    }

    async fn closed_shares(self: &Arc<Self>, cores: usize) -> Vec<Share> {
        let slots = &self.assignment.slots;
        let threads = slots.len().div_ceil(STREAMS_A_THREAD).clamp(1, cores);
        let mut shares: Vec<Vec<Slot>> = (0..threads).map(|_| Vec::new()).collect();
        for (index, slot) in slots.iter().enumerate() {
            shares[index % threads].push(self.closed_slot(*slot).await);
        }
        shares.into_iter().map(Share::Closed).collect()
    }

    async fn closed_slot(self: &Arc<Self>, slot: protocol::Slot) -> Slot {
        let sessions = match self.assignment.recipe.sessions {
            Some(all) => all
                .saturating_sub(slot.number.into())
                .div_ceil(self.assignment.fleet_slots.into()),
            None => u64::MAX,
        };
        // A traced request has a header of its own, so it can't be sent again.
        let repeats_itself = self.factory.is_warm()
            && !self.sampler.follows(slot.number)
            && self.assignment.recipe.abandon_share == 0.0;
        let source = match self.job_of(slot, 0).await {
            Some(Work::Turns(job, _)) if repeats_itself => Source::Same(job),
            first => {
                let (sender, receiver) = mpsc::channel(1);
                if let Some(first) = first {
                    let _ = sender.try_send(Box::new(first));
                }
                tokio::spawn(self.clone().keep_one_ahead(slot, sessions, sender));
                Source::Fresh(receiver)
            }
        };
        Slot {
            number: slot.number,
            sessions,
            source,
            destination: self.replicas[&slot.replica].destination.clone(),
        }
    }

    async fn job_of(&self, slot: protocol::Slot, ordinal: u64) -> Option<Work> {
        let session = self
            .next_session(Place {
                slot: slot.number,
                ordinal,
            })
            .await?;
        if session.steps.is_empty() {
            let (job, sample) = self.make(slot.replica, &session).await;
            return Some(Work::Turns(job, sample));
        }

        let head = self.replicas[&slot.replica].head.clone();
        let layout = Layout::new(
            session,
            &self.assignment.recipe,
            head.target.api.takes_messages(),
        );
        Some(Work::Play(Play::new(
            layout,
            self.factory.clone(),
            head,
            self.sampler.clone(),
        )))
    }

    async fn keep_one_ahead(
        self: Arc<Self>,
        slot: protocol::Slot,
        sessions: u64,
        jobs: mpsc::Sender<Box<Work>>,
    ) {
        for ordinal in 1..sessions {
            let Ok(room) = jobs.reserve().await else {
                return;
            };
            let Some(job) = self.job_of(slot, ordinal).await else {
                return;
            };
            room.send(Box::new(job));
        }
    }

    async fn open_shares(
        self: &Arc<Self>,
        arrivals: Arrivals,
        cores: usize,
        orders: watch::Receiver<Orders>,
    ) -> Vec<Share> {
        let slots = &self.assignment.slots;
        let wanted_threads = match arrivals {
            Arrivals::Rate { sessions_per_s, .. } => {
                let our_rate =
                    sessions_per_s * slots.len() as f64 / f64::from(self.assignment.fleet_slots);
                (our_rate / RATE_A_THREAD).ceil() as usize
            }
            Arrivals::Recorded => cores,
        };
        let threads = wanted_threads.min(slots.len()).clamp(1, cores);

        let made_until = Arc::new(AtomicU64::new(0));
        let mut lanes = BTreeMap::new();
        let mut shares = Vec::new();
        for thread in 0..threads {
            let (sender, sessions) = mpsc::channel(MOST_AHEAD);
            let mut schedule = Schedule {
                sessions,
                made_until: made_until.clone(),
                in_flight: 0,
                most_waiting_bytes: MOST_WAITING_BYTES / threads,
                destinations: BTreeMap::new(),
            };
            for slot in slots.iter().skip(thread).step_by(threads) {
                lanes.insert(
                    slot.number,
                    Lane {
                        replica: slot.replica,
                        thread: sender.clone(),
                    },
                );
                schedule.in_flight += slot.in_flight;
                schedule.destinations.insert(
                    slot.replica,
                    self.replicas[&slot.replica].destination.clone(),
                );
            }
            shares.push(Share::Open(schedule));
        }

        let (making_first, made_first) = oneshot::channel();
        let feed = self.clone();
        tokio::spawn(async move {
            feed.follow_schedule(lanes, &made_until, orders, making_first)
                .await;
            made_until.store(NEVER, Ordering::Release);
        });
        let _ = made_first.await;
        shares
    }

    /// Goes through the whole fleet's schedule, and makes this agent's sessions. `making_first` is
    /// dropped once all are made that can be before the start. None if it ends early.
    async fn follow_schedule(
        &self,
        lanes: BTreeMap<u32, Lane>,
        made_until: &AtomicU64,
        mut orders: watch::Receiver<Orders>,
        making_first: oneshot::Sender<()>,
    ) -> Option<()> {
        let recipe = &self.assignment.recipe;
        let mut making_first = Some(making_first);
        let traffic = recipe.traffic()?;
        let mut schedule = traffic.schedule();
        for index in 0..recipe.sessions.unwrap_or(u64::MAX) {
            let arrival = match &mut schedule {
                Some(schedule) => Some(schedule.next()?),
                None => None,
            };
            let place = self.factory.place_of(index);
            let Some(lane) = lanes.get(&place.slot) else {
                continue;
            };
            let session = match arrival.filter(|_| self.rows.is_none()) {
                Some(arrival) => {
                    arrival.session(traffic.classes(), traffic.range, traffic.seed, index)
                }
                None => self.next_session(place).await?,
            };
            let at = arrival.map_or(session.at_ns, |arrival| arrival.at_ns);
            made_until.store(at, Ordering::Release);

            if at >= AHEAD_NS || lane.thread.capacity() == 0 {
                drop(making_first.take());
                let start = orders
                    .wait_for(|orders| orders.start.is_some())
                    .await
                    .ok()?
                    .start?;
                let make_at = start + Duration::from_nanos(at.saturating_sub(AHEAD_NS));
                if make_at > Instant::now() {
                    let has_thread_ended =
                        tokio::time::timeout_at(make_at.into(), lane.thread.closed())
                            .await
                            .is_ok();
                    if has_thread_ended {
                        return None;
                    }
                }
            }
            let (job, sample) = self.make(lane.replica, &session).await;
            let planned = Planned {
                at,
                replica: lane.replica,
                job,
                sample,
                bytes: session.fields.len()
                    + session.audio.len()
                    + session
                        .turns
                        .iter()
                        .map(|turn| turn.text.len())
                        .sum::<usize>(),
            };
            lane.thread.send(Box::new(planned)).await.ok()?;
        }
        Some(())
    }
}
