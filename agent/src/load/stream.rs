//! The request loop, which closed loops, open loops and replays share: one session's turns, on one connection.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Cause, Failure};
use tokio::time::sleep_until;

use super::exchange::Exchange;
use super::flight::Flight;
use super::sample::Sample;
use super::thread::Thread;
use crate::prompt::job::Job;
use crate::wire::connection::{Connection, Route};
use crate::wire::failure::of_io;

/// Servers close a connection that has been idle for five seconds.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(3);

/// How to reach one replica.
pub(super) struct Destination {
    pub(super) replica: u32,
    pub(super) route: Route,
    /// A connection older than this isn't used for a second request.
    pub(super) max_age: Duration,
}

pub(super) struct Open {
    connection: Connection,
    opened: Instant,
    pub(super) idle_since: Instant,
}

pub(super) struct Stream {
    pub(super) thread: Rc<Thread>,
    destination: Arc<Destination>,
    /// Chooses among the addresses of the replica's name.
    number: u32,
    pub(super) open: Option<Open>,
    is_served: bool,
    /// When the last request ended, moved on by any time spent connecting.
    pub(super) free_since: Option<u64>,
}

impl Stream {
    pub(super) fn new(thread: Rc<Thread>, destination: Arc<Destination>, number: u32) -> Self {
        Self {
            thread,
            destination,
            number,
            open: None,
            is_served: false,
            free_since: None,
        }
    }

    /// Connects ahead of a request. A failure shows again, and is counted, at that request.
    pub(super) async fn prepare(&mut self) {
        if self
            .open
            .as_ref()
            .is_none_or(|open| open.idle_since.elapsed() + self.thread.lead() >= IDLE_LIMIT)
        {
            self.open = self.connect().await.ok();
        }
    }

    async fn connect(&mut self) -> Result<Open, Failure> {
        let began = Instant::now();
        let connected = Box::pin(self.destination.route.connect(self.number)).await;
        let connection = connected.map_err(|error| of_io(&error, Cause::Connect, "connecting"))?;
        let (opened, took) = (Instant::now(), began.elapsed());
        self.thread.connected(self.destination.replica, took);
        self.free_since = self.free_since.map(|since| since + nanos(took));
        Ok(Open {
            connection,
            opened,
            idle_since: opened,
        })
    }

    /// Sends a session's turns, each after the reply to the last and a pause. False if one didn't complete.
    pub(super) async fn converse(
        &mut self,
        mut job: Job,
        mut planned: Option<u64>,
        mut sample: Option<Sample>,
    ) -> bool {
        let thread = self.thread.clone();
        let mut _pending = thread.awaits(planned);
        loop {
            let flight = Flight {
                replica: self.destination.replica,
                asked: job.asked,
                planned,
                ..Flight::default()
            };
            let Some(reply) = self.request(&job, flight, sample.take().as_ref()).await else {
                return false;
            };
            let Some(think_ns) = job.advance(reply) else {
                return true;
            };
            let due = self.free_since.take().unwrap_or_default() + think_ns;
            planned = planned.map(|_| due);
            _pending = thread.awaits(planned);
            sleep_until(
                thread
                    .instant(due.saturating_sub(nanos(thread.lead())))
                    .into(),
            )
            .await;
            self.prepare().await;
            let connected = thread.now();
            sleep_until(thread.instant(due).into()).await;
            if planned.is_some() {
                // A connection that wasn't ready in time is no lateness of the agent's.
                let at = thread.now() - connected.saturating_sub(due);
                thread.ledger.borrow_mut().take_up(
                    &Flight {
                        asked: job.asked,
                        planned,
                        ..flight
                    },
                    at,
                );
            }
        }
    }

    /// Sends one request and follows it to its end. If it completed, gives as much of the reply as the job needs.
    async fn request(
        &mut self,
        job: &Job,
        flight: Flight,
        sample: Option<&Sample>,
    ) -> Option<String> {
        let thread = self.thread.clone();
        let mut kept = self
            .open
            .take()
            .filter(|open| open.idle_since.elapsed() < IDLE_LIMIT);
        kept.take_if(|open| open.connection.is_closed());
        let mut first_sent = None;
        loop {
            let was_idle = kept.is_some();
            let opened = match kept.take() {
                Some(open) => Ok(open),
                None => self.connect().await,
            };
            let now = thread.now();
            let mut exchange = Exchange::new(
                &thread,
                Flight {
                    sent: first_sent.unwrap_or(now),
                    ..flight
                },
                job.goes_on(),
                sample,
            );
            let mut open = opened.map_err(|failure| exchange.fail(failure)).ok()?;
            if let Some(since) = self.free_since.take() {
                thread.ledger.borrow_mut().count(&flight, now, |counts| {
                    counts.turnaround_ns += now.saturating_sub(since)
                });
            }
            let is_open = exchange
                .follow(&mut open.connection, &job.request, &mut self.is_served)
                .await;
            if was_idle && !is_open && !exchange.has_bytes {
                // The server closed the connection as the request set out. If that took long it had the request,
                // and the wait is part of the latency.
                first_sent = Some(now).filter(|sent| thread.now() - sent > SECOND);
                thread
                    .ledger
                    .borrow_mut()
                    .count(&flight, now, |counts| counts.reopened += 1);
                exchange.is_void = true;
                continue;
            }
            self.free_since = Some(exchange.last_read);
            if is_open
                && exchange.reply.is_reusable()
                && open.opened.elapsed() < self.destination.max_age
            {
                self.open = Some(Open {
                    idle_since: Instant::now(),
                    ..open
                });
            }
            let output = &mut exchange.reply.output;
            return (output.outcome == Some(Ok(())))
                .then(|| output.content.take().unwrap_or_default());
        }
    }
}
