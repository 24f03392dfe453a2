//! One play of an agent's session. Its steps are sent by a load thread, and made elsewhere when
//! they are due.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokenswarm_common::bounds::MOST_TOKENS;
use tokenswarm_common::sessions::{StepState, Waits};
use tokenswarm_common::units::nanos;
use tokio::sync::{mpsc, oneshot};

use super::backoff::AFTER_A_FAILED_STEP;
use super::open_request::OpenRequest;
use super::sample::{Sample, Sampler};
use super::stream::{Reply, Stream};
use crate::prompt::factory::{Place, RequestFactory};
use crate::prompt::head::Head;
use crate::prompt::job::Job;
use crate::prompt::layout::{Heard, Layout};

/// What the load thread tells the maker of the prompts.
enum Order {
    Hear(usize, Heard),
    Make(usize, oneshot::Sender<(Job, Option<Sample>)>),
}

pub(super) struct Play {
    waits: Waits,
    ready: Vec<usize>,
    pauses_ns: Vec<u64>,
    /// None of it is past.
    is_whole: bool,
    orders: mpsc::UnboundedSender<Order>,
}

impl Play {
    /// Starts its maker on the calling runtime.
    pub(super) fn new(
        mut layout: Layout,
        factory: Arc<RequestFactory>,
        head: Arc<Head>,
        sampler: Sampler,
    ) -> Self {
        let steps = &layout.session.steps;
        let (waits, ready) = Waits::begin(steps);
        let (orders, mut received) = mpsc::unbounded_channel();
        let play = Self {
            waits,
            ready,
            orders,
            pauses_ns: steps.iter().map(|step| step.pause_ns).collect(),
            is_whole: steps
                .iter()
                .all(|step| step.state() == StepState::Unspecified),
        };

        let first = factory.place_of(layout.session.index);
        tokio::spawn(async move {
            while let Some(order) = received.recv().await {
                match order {
                    Order::Hear(place, heard) => layout.hear(place, heard),
                    Order::Make(place, made) => {
                        let sample = sampler.choose(Place {
                            ordinal: first.ordinal * layout.session.steps.len() as u64
                                + place as u64,
                            ..first
                        });
                        let traceparent = sample.as_ref().map(|sample| sample.span.traceparent());
                        let _ = made.send((
                            factory.make_step(&head, &mut layout, place, traceparent),
                            sample,
                        ));
                    }
                }
            }
        });
        play
    }

    /// Sub-agents get connections beside the stream's own, which is given back.
    pub(super) async fn run(mut self, mut stream: Stream) -> Stream {
        let thread = stream.thread.clone();
        let spare = stream.sibling();
        let began = stream.free_since.take().unwrap_or(thread.now());
        let mut idle = vec![stream];
        let mut underway = FuturesUnordered::new();
        let mut ready_at = began;
        let mut has_failed = false;
        loop {
            for place in self.ready.drain(..) {
                let stream = idle.pop().unwrap_or_else(|| spare.sibling());
                underway.push(send(
                    place,
                    ready_at + self.pauses_ns[place],
                    stream,
                    &self.orders,
                ));
            }
            let Some((place, mut stream, reply)) = underway.next().await else {
                break;
            };

            ready_at = stream.free_since.take().unwrap_or(thread.now());
            match reply {
                Some(reply) => {
                    let _ = self.orders.send(Order::Hear(place, heard(reply)));
                }
                None => {
                    has_failed = true;
                    ready_at = thread.now() + nanos(AFTER_A_FAILED_STEP);
                }
            }
            idle.push(stream);
            self.ready = self.waits.end(place);
        }

        if self.is_whole && !has_failed {
            thread
                .stats
                .borrow_mut()
                .add_session(spare.destination.replica, ready_at - began);
        }
        let mut stream = idle.pop().unwrap_or(spare);
        stream.free_since = Some(ready_at);
        stream
    }
}

async fn send(
    place: usize,
    due: u64,
    mut stream: Stream,
    orders: &mpsc::UnboundedSender<Order>,
) -> (usize, Stream, Option<Reply>) {
    let (making, made) = oneshot::channel();
    let _ = orders.send(Order::Make(place, making));
    let Ok((job, sample)) = made.await else {
        return (place, stream, None);
    };

    let thread = stream.thread.clone();
    let mut free_since = due;
    if due > thread.now() {
        free_since = due.max(stream.pause_until(due).await);
    }
    stream.free_since = Some(free_since);
    thread.take_turn().await;
    let request = OpenRequest {
        replica: stream.destination.replica,
        asked: job.asked,
        ..OpenRequest::default()
    };
    let reply = stream.send(&job, request, sample.as_ref()).await;
    (place, stream, reply)
}

fn heard(reply: Reply) -> Heard {
    let tokens = |count: Option<u64>| {
        count
            .and_then(|count| u32::try_from(count).ok())
            .filter(|count| *count <= MOST_TOKENS)
    };
    Heard {
        prompt_tokens: tokens(reply.prompt_tokens),
        reply: tokens(reply.content_tokens).map(|tokens| (reply.content.into(), tokens)),
    }
}
