//! Makes the sessions ahead of their time, off the measuring threads, and hands them to those.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokenswarm_common::traffic::schedule;
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{self, Arrivals, Recipe, Session};
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::sample::{Sample, Sampler};
use super::schedule::{Planned, Schedule};
use super::slot::{Slot, Source};
use super::stream::Destination;
use super::worker::{Orders, Share};
use crate::prompt::job::Job;
use crate::prompt::request::{Head, Requests};

/// One more thread is started for this many streams or requests a second, as far as there are cores.
const STREAMS_A_THREAD: usize = 256;
const RATE_A_THREAD: f64 = 50.0;
/// An open loop's sessions are made this long before they are due, and at most this many for each thread.
const AHEAD_NS: u64 = 2 * SECOND;
const MOST_AHEAD: usize = 4096;

/// A file's rows as they come from the coordinator. None stands for a break in them.
pub(crate) type Rows = BoxStream<'static, Option<Session>>;

pub(super) struct Feed {
    recipe: Arc<Recipe>,
    maker: Requests,
    sampler: Sampler,
    destinations: BTreeMap<u32, (Head, Arc<Destination>)>,
    rows: Option<Mutex<Rows>>,
    /// Some of the rows never came.
    pub(super) is_broken: AtomicBool,
}

impl Feed {
    /// None if a slot names a replica that has no destination.
    pub(super) fn new(
        recipe: Arc<Recipe>,
        destinations: BTreeMap<u32, (Head, Arc<Destination>)>,
        sampler: Sampler,
        rows: Option<Rows>,
    ) -> Option<Arc<Self>> {
        let is_whole = recipe
            .slots
            .iter()
            .all(|slot| destinations.contains_key(&slot.replica));
        is_whole.then(|| {
            Arc::new(Self {
                maker: Requests::new(&recipe),
                recipe,
                sampler,
                destinations,
                rows: rows.map(Mutex::new),
                is_broken: false.into(),
            })
        })
    }

    /// A share for each thread. The first sessions are ready when this returns.
    pub(super) async fn shares(
        self: &Arc<Self>,
        cores: usize,
        orders: watch::Receiver<Orders>,
    ) -> Vec<Share> {
        let slots = &self.recipe.slots;
        let Some(arrivals) = self
            .recipe
            .traffic
            .as_ref()
            .and_then(|traffic| traffic.arrivals)
        else {
            let mut shares: Vec<Vec<Slot>> =
                (0..slots.len().div_ceil(STREAMS_A_THREAD).clamp(1, cores))
                    .map(|_| Vec::new())
                    .collect();
            for (slot, thread) in slots.iter().zip((0..shares.len()).cycle()) {
                shares[thread].push(self.slot(*slot).await);
            }
            return shares.into_iter().map(Share::Closed).collect();
        };
        let ours = arrivals.sessions_per_s * slots.len() as f64
            / f64::from(self.recipe.fleet_slots.max(1));
        let wanted = if ours > 0.0 {
            (ours / RATE_A_THREAD).ceil() as usize
        } else {
            cores
        };
        let (made_until, mut lanes, mut shares) =
            (Arc::new(AtomicU64::new(0)), BTreeMap::new(), Vec::new());
        let threads = wanted.min(slots.len()).clamp(1, cores);
        for thread in 0..threads {
            let ((sender, sessions), own) = (
                mpsc::channel(MOST_AHEAD),
                slots.iter().skip(thread).step_by(threads),
            );
            lanes.extend(
                own.clone()
                    .map(|slot| (slot.number, (slot.replica, sender.clone()))),
            );
            let destinations = own
                .clone()
                .map(|slot| (slot.replica, self.destinations[&slot.replica].1.clone()))
                .collect();
            shares.push(Share::Open(Schedule {
                sessions,
                made_until: made_until.clone(),
                in_flight: own.map(|slot| slot.in_flight).sum(),
                destinations,
            }));
        }
        let ((stocking, stocked), feed) = (oneshot::channel(), self.clone());
        tokio::spawn(async move {
            feed.plan(arrivals, lanes, &made_until, orders, stocking)
                .await;
            made_until.store(u64::MAX, Ordering::Release);
        });
        let _ = stocked.await;
        shares
    }

    async fn next_row(&self, rows: &Mutex<Rows>) -> Option<Session> {
        let row = rows.lock().await.next().await?;
        self.is_broken.fetch_or(row.is_none(), Ordering::Relaxed);
        row
    }

    /// Yields afterwards, since a long prompt takes a while and the link shares these threads.
    async fn make(&self, replica: u32, session: &Session) -> (Job, Option<Sample>) {
        let (slot, ordinal) = self.maker.place(session.index);
        let sample = self.sampler.choose(slot, ordinal);
        let job = self.maker.make(
            &self.destinations[&replica].0,
            session,
            sample.as_ref().map(|sample| sample.span.traceparent()),
        );
        tokio::task::yield_now().await;
        (job, sample)
    }

    /// A file's rows go to whichever of this agent's slots is free.
    async fn next_of(&self, slot: v1::Slot, ordinal: u64) -> Option<Box<(Job, Option<Sample>)>> {
        let session = match &self.rows {
            Some(rows) => self.next_row(rows).await?,
            None => self.maker.session(slot.number, ordinal),
        };
        Some(self.make(slot.replica, &session).await.into())
    }

    async fn slot(self: &Arc<Self>, slot: v1::Slot) -> Slot {
        let sessions = match self.recipe.sessions {
            0 => u64::MAX,
            all => all
                .saturating_sub(slot.number.into())
                .div_ceil(self.recipe.fleet_slots.max(1).into()),
        };
        let source = match self.next_of(slot, 0).await {
            Some(first) if self.maker.is_warm() && !self.sampler.follows(slot.number) => {
                Source::Same(first.0)
            }
            first => {
                let ((sender, receiver), feed) = (mpsc::channel(1), self.clone());
                first.map(|first| sender.try_send(first));
                tokio::spawn(async move {
                    for ordinal in 1..sessions {
                        sender
                            .reserve()
                            .await
                            .ok()?
                            .send(feed.next_of(slot, ordinal).await?);
                    }
                    Some(())
                });
                Source::Fresh(receiver)
            }
        };
        Slot {
            number: slot.number,
            sessions,
            source,
            destination: self.destinations[&slot.replica].1.clone(),
        }
    }

    /// Goes through the whole fleet's schedule, and makes this agent's sessions. `stocking` is dropped when it must wait.
    async fn plan(
        &self,
        arrivals: Arrivals,
        lanes: BTreeMap<u32, (u32, mpsc::Sender<Box<Planned>>)>,
        made_until: &AtomicU64,
        mut orders: watch::Receiver<Orders>,
        stocking: oneshot::Sender<()>,
    ) -> Option<()> {
        let (seed, mut stocking) = (self.recipe.traffic.as_ref()?.seed, Some(stocking));
        let count = Some(self.recipe.sessions)
            .filter(|count| *count > 0)
            .unwrap_or(u64::MAX);
        for (index, at) in (0..count).zip(schedule(arrivals, seed)) {
            let (slot, ordinal) = self.maker.place(index);
            let Some((replica, thread)) = lanes.get(&slot) else {
                continue;
            };
            let session = match &self.rows {
                Some(rows) => self.next_row(rows).await?,
                None => self.maker.session(slot, ordinal),
            };
            let at = if arrivals.sessions_per_s > 0.0 {
                at
            } else {
                session.at_ns
            };
            made_until.store(at, Ordering::Release);
            if at >= AHEAD_NS || thread.capacity() == 0 {
                drop(stocking.take());
                let start = orders
                    .wait_for(|orders| orders.start.is_some())
                    .await
                    .ok()?
                    .start?;
                let due = start + Duration::from_nanos(at.saturating_sub(AHEAD_NS));
                if due > std::time::Instant::now() {
                    tokio::time::timeout_at(due.into(), thread.closed())
                        .await
                        .err()?;
                }
            }
            let (job, sample) = self.make(*replica, &session).await;
            thread
                .send(
                    Planned {
                        at,
                        replica: *replica,
                        job,
                        sample,
                    }
                    .into(),
                )
                .await
                .ok()?;
        }
        Some(())
    }
}
