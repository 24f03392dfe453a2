//! One request and its reply, on one connection.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Instant;

use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Cause, Failure};
use tokio::time::{sleep_until, timeout_at};

use super::flight::Flight;
use super::ledger::Read;
use super::sample::Sample;
use super::thread::Thread;
use crate::prompt::job::Request;
use crate::wire::connection::{Arrival, Connection};
use crate::wire::failure::failure;
use crate::wire::reply::{Batch, Reply};

/// How long the end of a response is awaited after `[DONE]`, to keep the connection.
const DRAIN_NS: u64 = 100_000_000;

/// One request and its reply. It books itself when dropped, so a stream that is cut off is counted like any other.
pub(super) struct Exchange<'a> {
    thread: &'a Thread,
    sample: Option<&'a Sample>,
    flight: Flight,
    pub(super) reply: Reply,
    pub(super) last_read: u64,
    pub(super) has_bytes: bool,
    pub(super) is_void: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        thread: &'a Thread,
        flight: Flight,
        keeps_content: bool,
        sample: Option<&'a Sample>,
    ) -> Self {
        let mut reply = Reply::new(flight.asked.max_tokens);
        reply.output.id = thread.ledger.borrow().keeps_records().then(String::new);
        reply.output.content = keeps_content.then(String::new);
        Self {
            thread,
            sample,
            flight,
            reply,
            last_read: flight.sent,
            has_bytes: false,
            is_void: false,
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.last_read = self.thread.now();
        self.reply.output.end(Err(failure));
    }

    fn deadline(&self) -> u64 {
        match self.reply.output.outcome {
            Some(_) => self.last_read + DRAIN_NS,
            None => self
                .flight
                .waiting_since()
                .saturating_add(self.thread.limits.timeout_ns)
                .min(self.give_up_at()),
        }
    }

    fn give_up_at(&self) -> u64 {
        self.thread.ledger.borrow().give_up_at(&self.flight)
    }

    /// An open loop's window can be shortened, which brings the deadline forward.
    fn next_look(&self) -> tokio::time::Instant {
        let latest = if self.flight.planned.is_some() {
            self.thread.now() + SECOND
        } else {
            u64::MAX
        };
        self.thread.instant(self.deadline().min(latest)).into()
    }

    /// Writes the request and reads until the reply has ended or timed out. False if the connection ended.
    pub(super) async fn follow(
        &mut self,
        connection: &mut Connection,
        request: &Request,
        is_served: &mut bool,
    ) -> bool {
        let thread = self.thread;
        // A server may answer and hang up before it has read everything, so the reply is read even if writing fails.
        let _ = timeout_at(
            thread.instant(self.deadline()).into(),
            connection.send(request),
        )
        .await;
        // The timer is moved only when it fires, not for each chunk.
        let mut timer = pin!(sleep_until(self.next_look()));
        poll_fn(|context| {
            let had_outcome = self.reply.output.outcome.is_some();
            let mut buffer = thread.buffer.borrow_mut();
            if let Poll::Ready(arrival) = connection.poll_receive(context, &mut buffer) {
                self.take(&buffer[..arrival.length], &arrival);
                if self.flight.first_token().is_some() && !std::mem::replace(is_served, true) {
                    thread.served.update(|served| served + 1);
                }
                if arrival.is_last
                    || self.reply.has_ended()
                    || matches!(self.reply.output.outcome, Some(Err(_)))
                {
                    return Poll::Ready(!arrival.is_last);
                }
                if arrival.length == buffer.len() {
                    context.waker().wake_by_ref();
                }
                if !had_outcome && self.reply.output.outcome.is_some() {
                    timer.as_mut().reset(self.next_look());
                }
            }
            // A flood of comments could use up the task's budget at every turn, and the timer would never be seen.
            while timer.is_elapsed() || timer.as_mut().poll(context).is_ready() {
                if thread.now() >= self.deadline() {
                    self.time_out();
                    return Poll::Ready(true);
                }
                timer.as_mut().reset(self.next_look());
            }
            Poll::Pending
        })
        .await
    }

    fn take(&mut self, bytes: &[u8], arrival: &Arrival) {
        let now = Instant::now();
        let stamp = arrival.stamp.filter(|_| !bytes.is_empty());
        let stamped = stamp.and_then(|stamp| {
            self.thread
                .pairing
                .get()
                .place(stamp, self.thread.instant(self.last_read), now)
        });
        self.last_read = self
            .thread
            .since_start(stamped.unwrap_or(now))
            .max(self.last_read);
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
            self.thread.has_stamps.set(is_stamped);
            let mut pulse = self.thread.pulse.borrow_mut();
            let lag = pulse.lag(self.thread.since_start(now));
            let read = Read {
                batch,
                at: self.last_read,
                is_counted: self.reply.output.is_counted,
                is_stamped,
                lag,
            };
            if self
                .thread
                .ledger
                .borrow_mut()
                .read(&mut self.flight, &read)
            {
                pulse.read_late();
            }
        }
    }

    fn time_out(&mut self) {
        if self.thread.now() >= self.give_up_at() {
            return;
        }
        let waited = self.thread.limits.timeout_ns as f64 / 1e9;
        self.fail(if self.flight.first_token().is_some() {
            failure(
                Cause::NextTokenTimeout,
                format!("no further token for {waited} s"),
            )
        } else {
            failure(
                Cause::FirstTokenTimeout,
                format!("no first token in {waited} s"),
            )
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
            self.thread
                .ledger
                .borrow_mut()
                .close(&self.flight, &self.reply.output, at);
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
