//! The request loop: one stream, which sends its next request when the last has ended.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Cause, Failure};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::ledger::{Flight, Read};
use super::sample::Sample;
use super::thread::Thread;
use crate::prompt::request::Request;
use crate::wire::connection::{Arrival, Connection, Route};
use crate::wire::failure::{failure, of_io};
use crate::wire::reply::{Batch, Reply};

/// Servers close a connection that has been idle for five seconds.
const IDLE_LIMIT: Duration = Duration::from_secs(3);

/// How long the end of a response is awaited after `[DONE]`, to keep the connection.
const DRAIN_NS: u64 = 100_000_000;

/// The pause after a failure doubles from the first of these to the second, so a failing stream doesn't spin.
const BACKOFF: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

/// Where a slot's requests come from.
pub(super) enum Source {
    Same(Request),
    /// Made one ahead, off the measuring thread.
    Fresh(mpsc::Receiver<(Request, Option<Sample>)>),
}

/// How to reach one replica.
pub(super) struct Destination {
    pub(super) replica: u32,
    pub(super) route: Route,
    /// A connection older than this isn't used for a second request.
    pub(super) max_age: Duration,
}

/// A stream's orders.
pub(super) struct Slot {
    pub(super) number: u32,
    pub(super) requests: u64,
    pub(super) source: Source,
    pub(super) destination: Arc<Destination>,
}

struct Open {
    connection: Connection,
    opened: Instant,
    idle_since: Instant,
}

/// A slot at work.
pub(super) struct Stream {
    slot: Slot,
    thread: Rc<Thread>,
    open: Option<Open>,
    is_served: bool,
    /// When the last request ended, moved on by any time spent connecting.
    free_since: Option<u64>,
}

impl Stream {
    pub(super) fn new(slot: Slot, thread: Rc<Thread>) -> Self {
        Self { slot, thread, open: None, is_served: false, free_since: None }
    }

    /// Connects ahead of the start. A failure shows again, and is counted, at the first request.
    pub(super) async fn prepare(&mut self) {
        self.open = self.connect().await.ok();
    }

    pub(super) async fn run(mut self) {
        let mut backoff = BACKOFF[0];
        for ordinal in 0..self.slot.requests {
            let (request, sample) = match &mut self.slot.source {
                Source::Same(request) => (request.clone(), None),
                Source::Fresh(requests) => match requests.recv().await {
                    Some(request) => request,
                    None => return,
                },
            };
            if !self.thread.may_send(ordinal) {
                return;
            }
            if self.request(&request, sample.as_ref()).await {
                backoff = BACKOFF[0];
            } else if ordinal + 1 < self.slot.requests {
                sleep(backoff).await;
                (backoff, self.free_since) = ((backoff * 2).min(BACKOFF[1]), None);
            }
        }
    }

    async fn connect(&mut self) -> Result<Open, Failure> {
        let began = Instant::now();
        let connected = Box::pin(self.slot.destination.route.connect(self.slot.number)).await;
        let connection = connected.map_err(|error| of_io(&error, Cause::Connect, "connecting"))?;
        let (opened, took) = (Instant::now(), nanos(began.elapsed()));
        self.thread.ledger.borrow_mut().connected(self.slot.destination.replica, took);
        self.free_since = self.free_since.map(|since| since + took);
        Ok(Open { connection, opened, idle_since: opened })
    }

    /// Sends one request and follows it to its end. True if it completed.
    async fn request(&mut self, request: &Request, sample: Option<&Sample>) -> bool {
        let (thread, replica) = (self.thread.clone(), self.slot.destination.replica);
        let mut kept = self.open.take().filter(|open| open.idle_since.elapsed() < IDLE_LIMIT);
        kept.take_if(|open| open.connection.is_closed());
        let mut first_sent = None;
        loop {
            let was_idle = kept.is_some();
            let opened = match kept.take() {
                Some(open) => Ok(open),
                None => self.connect().await,
            };
            let now = thread.now();
            let mut exchange = Exchange::new(&thread, replica, first_sent.unwrap_or(now), sample);
            let mut open = match opened {
                Ok(open) => open,
                Err(failure) => return exchange.fail(failure),
            };
            let turnaround = self.free_since.take().map_or(0, |since| now.saturating_sub(since));
            thread.ledger.borrow_mut().count(replica, now, |counts| counts.turnaround_ns += turnaround);

            let is_open = exchange.follow(&mut open.connection, request, &mut self.is_served).await;
            if was_idle && !is_open && !exchange.has_bytes {
                // The server closed the connection as the request set out. If that took long it had the request,
                // and the wait is part of the latency.
                first_sent = Some(now).filter(|sent| thread.now() - sent > SECOND);
                thread.ledger.borrow_mut().count(replica, now, |counts| counts.reopened += 1);
                exchange.is_void = true;
                continue;
            }
            self.free_since = Some(exchange.last_read);
            if is_open && exchange.reply.is_reusable() && open.opened.elapsed() < self.slot.destination.max_age {
                self.open = Some(Open { idle_since: Instant::now(), ..open });
            }
            return exchange.reply.output.outcome == Some(Ok(()));
        }
    }
}

/// One request and its reply. It books itself when dropped, so a stream that is cut off is counted like any other.
struct Exchange<'a> {
    thread: &'a Thread,
    sample: Option<&'a Sample>,
    flight: Flight,
    reply: Reply,
    last_read: u64,
    has_bytes: bool,
    is_void: bool,
}

impl<'a> Exchange<'a> {
    fn new(thread: &'a Thread, replica: u32, sent: u64, sample: Option<&'a Sample>) -> Self {
        let (flight, reply) = (Flight::new(replica, sent), Reply::new(thread.limits.max_tokens));
        Self { thread, sample, flight, reply, last_read: sent, has_bytes: false, is_void: false }
    }

    fn fail(&mut self, failure: Failure) -> bool {
        self.last_read = self.thread.now();
        self.reply.output.end(Err(failure));
        false
    }

    /// Writes the request and reads until the reply has ended or timed out. False if the connection ended.
    async fn follow(&mut self, connection: &mut Connection, request: &Request, is_served: &mut bool) -> bool {
        let thread = self.thread;
        let deadline = |exchange: &Self| match exchange.reply.output.outcome {
            Some(_) => exchange.last_read + DRAIN_NS,
            None => exchange.flight.waiting_since().saturating_add(thread.limits.timeout_ns),
        };
        // A server may answer and hang up before it has read everything, so the reply is read even if writing fails.
        let _ = timeout_at(thread.instant(deadline(self)).into(), connection.send(request)).await;
        // The timer is moved only when it fires, not for each chunk.
        let mut timer = pin!(sleep_until(thread.instant(deadline(self)).into()));
        poll_fn(|context| {
            let had_outcome = self.reply.output.outcome.is_some();
            let mut buffer = thread.buffer.borrow_mut();
            if let Poll::Ready(arrival) = connection.poll_receive(context, &mut buffer) {
                self.take(&buffer[..arrival.length], &arrival);
                if self.flight.first_token().is_some() && !std::mem::replace(is_served, true) {
                    thread.served.update(|served| served + 1);
                }
                if arrival.is_last || self.reply.has_ended() || matches!(self.reply.output.outcome, Some(Err(_))) {
                    return Poll::Ready(!arrival.is_last);
                }
                if arrival.length == buffer.len() {
                    context.waker().wake_by_ref();
                }
                if !had_outcome && self.reply.output.outcome.is_some() {
                    timer.as_mut().reset(thread.instant(deadline(self)).into());
                }
            }
            // A flood of comments could use up the task's budget at every turn, and the timer would never be seen.
            while timer.is_elapsed() || timer.as_mut().poll(context).is_ready() {
                if thread.now() >= deadline(self) {
                    self.time_out();
                    return Poll::Ready(true);
                }
                timer.as_mut().reset(thread.instant(deadline(self)).into());
            }
            Poll::Pending
        })
        .await
    }

    fn take(&mut self, bytes: &[u8], arrival: &Arrival) {
        let now = Instant::now();
        let stamp = arrival.stamp.filter(|_| !bytes.is_empty());
        let stamped =
            stamp.and_then(|stamp| self.thread.pairing.get().place(stamp, self.thread.instant(self.last_read), now));
        self.last_read = self.thread.since_start(stamped.unwrap_or(now)).max(self.last_read);
        self.has_bytes |= !bytes.is_empty();
        let batch = self.reply.feed(bytes, self.last_read);
        self.book(batch, stamped.is_some(), now);
        if arrival.is_last {
            let batch = self.reply.close(self.last_read);
            self.book(batch, stamped.is_some(), now);
        }
    }

    fn book(&mut self, batch: Batch, is_stamped: bool, now: Instant) {
        if batch.chunks > 0 {
            let mut pulse = self.thread.pulse.borrow_mut();
            let lag = pulse.lag(self.thread.since_start(now));
            let read = Read { batch, at: self.last_read, is_counted: self.reply.output.is_counted, is_stamped, lag };
            if self.thread.ledger.borrow_mut().read(&mut self.flight, &read) {
                pulse.read_late();
            }
        }
    }

    fn time_out(&mut self) {
        let waited = self.thread.limits.timeout_ns as f64 / 1e9;
        self.fail(if self.flight.first_token().is_some() {
            failure(Cause::NextTokenTimeout, format!("no further token for {waited} s"))
        } else {
            failure(Cause::FirstTokenTimeout, format!("no first token in {waited} s"))
        });
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if !self.is_void {
            let at = if self.reply.output.outcome.is_some() {
                self.last_read
            } else {
                self.thread.now().max(self.last_read)
            };
            self.thread.ledger.borrow_mut().close(&self.flight, &self.reply.output, at);
            if let Some(sample) = self.sample {
                let instant = |at| self.thread.instant(at);
                sample.end(
                    instant(self.flight.sent),
                    self.flight.first_token().map(instant),
                    instant(at),
                    &self.reply.output,
                );
            }
        }
    }
}
