//! One request and its reply, on one connection. This is where a read gets its time.

use std::cell::{Ref, RefCell, RefMut};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use tokenswarm_common::cause::Failure;
use tokenswarm_common::units::{MILLISECOND, SECOND};
use tokio::time::{sleep_until, timeout_at};

use super::checkpoint::Underway;
use super::open_request::OpenRequest;
use super::sample::Sample;
use super::thread::Thread;
use super::thread_stats::{Read, Timeliness};
use crate::http::connection::{Arrival, Connection};
use crate::prompt::job::Request;
use crate::reply::{Batch, Expected, Response};

/// How long the end of a response is awaited after `[DONE]`, to keep the connection.
const RESPONSE_END_NS: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConnectionState {
    Open,
    Closed,
}

/// It is added to the statistics when dropped, so a stream that is cut off is counted like any
/// other.
pub(super) struct Exchange<'a> {
    thread: &'a Thread,
    sample: Option<&'a Sample>,
    /// A checkpoint may copy it between two reads.
    underway: Rc<RefCell<Underway>>,
    pub(super) last_read: u64,
    pub(super) has_bytes: bool,
    /// The request will be sent again, so this try isn't counted.
    pub(super) is_void: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        thread: &'a Thread,
        expected: Expected,
        request: OpenRequest,
        keeps_content: bool,
        sample: Option<&'a Sample>,
    ) -> Self {
        let mut response = Response::new(expected);
        response.output_mut().sent = request.sent;
        if thread.stats.borrow().keeps_records() {
            response.output_mut().keep_id();
        }
        if keeps_content {
            response.output_mut().keep_content();
        }
        let underway = Rc::new(RefCell::new(Underway { request, response }));
        thread.open.borrow_mut().add_sent(&underway);
        Self {
            thread,
            sample,
            underway,
            last_read: request.sent,
            has_bytes: false,
            is_void: false,
        }
    }

    fn request(&self) -> Ref<'_, OpenRequest> {
        Ref::map(self.underway.borrow(), |underway| &underway.request)
    }

    pub(super) fn response(&self) -> Ref<'_, Response> {
        Ref::map(self.underway.borrow(), |underway| &underway.response)
    }

    pub(super) fn response_mut(&self) -> RefMut<'_, Response> {
        RefMut::map(self.underway.borrow_mut(), |underway| {
            &mut underway.response
        })
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.last_read = self.thread.now();
        self.response_mut().output_mut().end(Err(failure));
    }

    fn has_outcome(&self) -> bool {
        self.response().output().outcome.is_some()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.request().is_abandoned(self.response().output())
    }

    fn deadline(&self) -> u64 {
        if self.has_outcome() {
            return self.last_read + RESPONSE_END_NS;
        }
        self.thread
            .timeout
            .deadline(&self.request(), &self.thread.stats.borrow())
    }

    /// An open loop's window can be shortened, which brings the deadline forward. So it looks each
    /// second.
    fn next_look(&self) -> tokio::time::Instant {
        let mut at = self.deadline();
        if self.request().planned.is_some() {
            at = at.min(self.thread.now() + SECOND);
        }
        self.thread.instant(at).into()
    }

    /// Writes the request, and reads until the reply has ended or timed out. `is_served` is the
    /// stream's: whether it has ever had a token.
    pub(super) async fn follow(
        &mut self,
        connection: &mut Connection,
        request: &Request,
        is_served: &mut bool,
    ) -> ConnectionState {
        let thread = self.thread;
        // A server may answer and hang up before it has read everything, so the reply is read even
        // if writing fails.
        let _ = timeout_at(
            thread.instant(self.deadline()).into(),
            connection.send(request),
        )
        .await;

        // The timer is moved only when it fires, not for each chunk.
        let mut timer = pin!(sleep_until(self.next_look()));
        poll_fn(|context| {
            let had_outcome = self.has_outcome();
            let mut buffer = thread.buffer.borrow_mut();
            if let Poll::Ready(arrival) = connection.poll_receive(context, &mut buffer) {
                self.take(&buffer[..arrival.length], &arrival);
                if !*is_served && self.request().tokens.is_some() {
                    *is_served = true;
                    thread.served.update(|served| served + 1);
                }
                if arrival.is_last || self.is_abandoned() {
                    return Poll::Ready(ConnectionState::Closed);
                }
                if self.response().has_ended() || self.response().output().failure().is_some() {
                    return Poll::Ready(ConnectionState::Open);
                }
                // A full buffer may have left bytes in the socket, and no new event will tell of
                // them.
                if arrival.length == buffer.len() {
                    context.waker().wake_by_ref();
                }
                if !had_outcome && self.has_outcome() {
                    timer.as_mut().reset(self.next_look());
                }
            }
            // A flood of comments could use up the task's budget at every turn, and the timer would
            // never be seen.
            while timer.is_elapsed() || timer.as_mut().poll(context).is_ready() {
                if thread.now() >= self.deadline() {
                    self.time_out();
                    return Poll::Ready(ConnectionState::Open);
                }
                timer.as_mut().reset(self.next_look());
            }
            Poll::Pending
        })
        .await
    }

    /// Times a read by the kernel's stamp, or else by the clock, and counts its tokens.
    fn take(&mut self, bytes: &[u8], arrival: &Arrival) {
        let thread = self.thread;
        let now = Instant::now();
        let mut stamped = None;
        if !bytes.is_empty() {
            self.has_bytes = true;
            stamped = arrival.stamp.and_then(|stamp| {
                thread
                    .pairing
                    .get()
                    .place(stamp, thread.instant(self.last_read), now)
            });
        }
        self.last_read = thread
            .since_start(stamped.unwrap_or(now))
            .max(self.last_read);

        let batch = self.response_mut().feed(bytes, self.last_read);
        self.count(batch, stamped.is_some(), now);
        if arrival.is_last {
            let batch = self.response_mut().close(self.last_read);
            self.count(batch, stamped.is_some(), now);
        }
    }

    fn count(&mut self, batch: Batch, is_stamped: bool, now: Instant) {
        if batch.chunks == 0 {
            return;
        }
        self.thread.has_stamps.set(is_stamped);
        let mut monitor = self.thread.lag_monitor.borrow_mut();
        let read = Read {
            batch,
            at: self.last_read,
            is_counted: self.response().output().is_counted,
            is_stamped,
            lag: monitor.lag(self.thread.since_start(now)),
        };
        let timeliness = self
            .thread
            .stats
            .borrow_mut()
            .read(&mut self.underway.borrow_mut().request, &read);
        if timeliness == Timeliness::Late {
            monitor.note_late_read();
        }
    }

    fn time_out(&mut self) {
        let thread = self.thread;
        let failure = thread.timeout.failure(
            &self.request(),
            self.response().output(),
            &thread.stats.borrow(),
            thread.now(),
        );
        if let Some(failure) = failure {
            self.fail(failure);
        }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if self.is_void {
            return;
        }
        let thread = self.thread;
        let response = self.response();
        let output = response.output();
        let at = if self.has_outcome() {
            self.last_read
        } else {
            thread.now().max(self.last_read)
        };
        thread.stats.borrow_mut().close(&self.request(), output, at);
        if let Some(sample) = self.sample {
            let first_token = self.request().first_token().map(|at| thread.instant(at));
            sample.end(
                thread.instant(self.request().sent),
                first_token,
                thread.instant(at),
                output,
            );
        }
    }
}
