//! The request loop, which closed loops, open loops and replays share: one session's turns, on one
//! connection.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokenswarm_common::cause::Failure;
use tokenswarm_common::units::nanos;
use tokio::time::sleep_until;

use super::exchange::{ConnectionState, Exchange};
use super::open_request::OpenRequest;
use super::sample::Sample;
use super::thread::Thread;
use crate::http::connection::{Connection, Route};
use crate::http::failure;
use crate::prompt::job::Job;
use crate::reply::Expected;

/// Servers close a connection that has been idle for five seconds.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// A close that crossed a request on its way comes within a round trip of it. This is for the
/// hosts' own delays.
const CROSSING_SLACK: Duration = Duration::from_millis(100);
/// Less, for one that is known to keep its connections: it drops a request only once it has read it.
const KEEPING_CROSSING_SLACK: Duration = Duration::from_millis(10);

/// How to reach one replica.
pub(super) struct Destination {
    pub(super) replica: u32,
    /// But for the lengths, which are each request's own.
    pub(super) expected: Expected,
    pub(super) route: Route,
    pub(super) worker_header: Option<Arc<str>>,
    /// A connection older than this isn't used for a second request.
    pub(super) max_age: Duration,
    /// It has answered a second request on some connection.
    pub(super) keeps_connections: AtomicBool,
}

/// A connection between two requests.
pub(super) struct KeptConnection {
    connection: Connection,
    opened: Instant,
    /// Its handshake's time, which is a round trip or more.
    took: Duration,
    idle_since: Instant,
    /// That served its last request.
    worker: Option<String>,
}

impl KeptConnection {
    /// Whether the server may have closed it, this long from now.
    pub(super) fn is_stale_in(&self, time: Duration) -> bool {
        self.idle_since.elapsed() + time >= IDLE_LIMIT
    }
}

/// A reply that completed, or as much of it as its client waited for.
pub(super) struct Reply {
    /// Empty unless the job needs it.
    pub(super) content: String,
    pub(super) content_tokens: Option<u64>,
    pub(super) prompt_tokens: Option<u64>,
}

pub(super) struct Stream {
    pub(super) thread: Rc<Thread>,
    pub(super) destination: Arc<Destination>,
    /// Chooses among the addresses of the replica's name.
    number: u32,
    pub(super) kept: Option<KeptConnection>,
    /// It has had a token.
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
            kept: None,
            is_served: false,
            free_since: None,
        }
    }

    /// For a sub-agent, which is no further stream of the load's.
    pub(super) fn sibling(&self) -> Self {
        Self {
            is_served: true,
            ..Self::new(self.thread.clone(), self.destination.clone(), self.number)
        }
    }

    /// Waits for a request's time, and connects just before it. Gives when the connection was
    /// ready.
    pub(super) async fn pause_until(&mut self, due: u64) -> u64 {
        let thread = self.thread.clone();
        let connect_at = due.saturating_sub(nanos(thread.lead()));
        sleep_until(thread.instant(connect_at).into()).await;
        self.connect_ahead().await;
        let connected = thread.now();
        sleep_until(thread.instant(due).into()).await;
        connected
    }

    /// A failure to connect shows again at the request, and is counted there.
    pub(super) async fn connect_ahead(&mut self) {
        if self
            .kept
            .as_ref()
            .is_none_or(|kept| kept.is_stale_in(self.thread.lead()))
        {
            self.kept = self.connect().await.ok();
        }
    }

    async fn connect(&mut self) -> Result<KeptConnection, Failure> {
        let began = Instant::now();
        // Boxed, so that a stream doesn't carry the room for a handshake all its life.
        let connection = Box::pin(self.destination.route.connect(self.number))
            .await
            .map_err(|error| failure::of_connecting(&error))?;
        let opened = Instant::now();
        let took = opened - began;
        self.thread.connected(self.destination.replica, took);
        self.free_since = self.free_since.map(|since| since + nanos(took));
        Ok(KeptConnection {
            connection,
            opened,
            took,
            idle_since: opened,
            worker: None,
        })
    }

    /// Sends a session's turns, each after the reply to the last and a pause. False if one didn't
    /// complete.
    pub(super) async fn send_session(
        &mut self,
        mut job: Job,
        mut planned: Option<u64>,
        mut sample: Option<Sample>,
    ) -> bool {
        let thread = self.thread.clone();
        let mut _pending = thread.hold_open_for(planned);
        loop {
            let request = OpenRequest {
                replica: self.destination.replica,
                asked: job.asked,
                planned,
                ..OpenRequest::default()
            };
            let Some(reply) = self.send(&job, request, sample.take().as_ref()).await else {
                return false;
            };
            let Some(think_ns) = job.advance(reply.content) else {
                return true;
            };

            let due = self.free_since.take().unwrap_or_default() + think_ns;
            if planned.is_some() {
                planned = Some(due);
            }
            _pending = thread.hold_open_for(planned);
            let connected = self.pause_until(due).await;
            if planned.is_some() {
                // A connection that wasn't ready in time is no lateness of the agent's.
                let at = thread.now() - connected.saturating_sub(due);
                let next = OpenRequest {
                    asked: job.asked,
                    planned,
                    ..request
                };
                thread.stats.borrow_mut().take_up(&next, at);
            }
        }
    }

    /// Sends one request and follows it to its end. If it completed, gives as much of the reply as
    /// the job needs.
    pub(super) async fn send(
        &mut self,
        job: &Job,
        request: OpenRequest,
        sample: Option<&Sample>,
    ) -> Option<Reply> {
        let thread = self.thread.clone();
        let mut first_sent = None;
        loop {
            thread.await_clearance().await;
            let idle = self.take_usable_connection();
            let was_idle = idle.is_some();
            let connected = match idle {
                Some(kept) => Ok(kept),
                None => self.connect().await,
            };

            let now = thread.now();
            let sent = OpenRequest {
                sent: first_sent.unwrap_or(now),
                stream: self.number,
                ..request
            };
            let mut exchange = Exchange::new(
                &thread,
                Expected {
                    max_tokens: job.asked.max_tokens,
                    results: job.asked.results,
                    code: job.asked.code,
                    ..self.destination.expected
                },
                sent,
                job.needs_its_reply(),
                sample,
            );
            exchange
                .response_mut()
                .find_worker_in(self.destination.worker_header.clone());
            let mut kept = match connected {
                Ok(kept) => kept,
                Err(failure) => {
                    exchange.fail(failure);
                    return None;
                }
            };
            if let Some(since) = self.free_since.take() {
                thread.stats.borrow_mut().count(&request, now, |counts| {
                    counts.turnaround_ns += now.saturating_sub(since)
                });
            }
            let state = exchange
                .follow(&mut kept.connection, &job.request, &mut self.is_served)
                .await;

            let keeps_connections = &self.destination.keeps_connections;
            let slack = if keeps_connections.load(Ordering::Relaxed) {
                KEEPING_CROSSING_SLACK
            } else {
                CROSSING_SLACK
            };
            let has_crossed = exchange.last_read.saturating_sub(now) < nanos(2 * kept.took + slack);
            if was_idle && exchange.has_bytes {
                keeps_connections.store(true, Ordering::Relaxed);
            }
            if was_idle && state == ConnectionState::Closed && !exchange.has_bytes && has_crossed {
                // The server closed the connection as the request set out, and never had it.
                first_sent = Some(now);
                thread
                    .stats
                    .borrow_mut()
                    .count(&request, now, |counts| counts.reopened += 1);
                exchange.is_void = true;
                continue;
            }

            let worker = exchange.response_mut().output_mut().worker.clone();
            if kept.worker.is_some() && worker.is_some() && kept.worker != worker {
                thread
                    .stats
                    .borrow_mut()
                    .count(&request, now, |counts| counts.rerouted += 1);
            }
            kept.worker = worker;
            self.free_since = Some(exchange.last_read);
            if state == ConnectionState::Open
                && exchange.response().is_reusable()
                && kept.opened.elapsed() < self.destination.max_age
            {
                kept.idle_since = Instant::now();
                self.kept = Some(kept);
            }
            let is_abandoned = exchange.is_abandoned();
            let mut response = exchange.response_mut();
            let output = response.output_mut();
            return (output.is_complete() || is_abandoned).then(|| Reply {
                content_tokens: output.tokens_of_content(),
                prompt_tokens: output.usage.prompt,
                content: output.content.take().unwrap_or_default(),
            });
        }
    }

    fn take_usable_connection(&mut self) -> Option<KeptConnection> {
        let mut kept = self.kept.take()?;
        if kept.is_stale_in(Duration::ZERO) || kept.connection.is_closed() {
            return None;
        }
        Some(kept)
    }
}
