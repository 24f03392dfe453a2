//! The few requests that get a span.

use std::time::{Instant, SystemTime};

use tokenswarm_telemetry::{RequestSpan, RequestTimes};
use tokio::sync::mpsc;

use crate::prompt::factory::Place;
use crate::reply::Output;

/// A request's span, and the way off the load thread for its times.
pub(super) struct Sample {
    pub(super) span: RequestSpan,
    ended: mpsc::UnboundedSender<(RequestSpan, RequestTimes)>,
}

impl Sample {
    pub(super) fn end(
        &self,
        sent: Instant,
        first_token: Option<Instant>,
        ended: Instant,
        output: &Output,
    ) {
        let now = Instant::now();
        let wall = SystemTime::now();
        let on_wall = |at: Instant| wall - now.saturating_duration_since(at);
        let times = RequestTimes {
            sent: on_wall(sent),
            first_token: first_token.map(on_wall),
            ended: on_wall(ended),
            input_tokens: output.usage.prompt,
            output_tokens: output.usage.output,
            failure: output.failure().map(|failure| failure.cause.name()),
        };
        let _ = self.ended.send((self.span.clone(), times));
    }
}

/// Chooses requests: of the fleet's first few streams, those numbered 0, 1, 2, 4, 8 and so on.
#[derive(Clone)]
pub(super) struct Sampler {
    share: tracing::Span,
    streams: u32,
    ended: mpsc::UnboundedSender<(RequestSpan, RequestTimes)>,
}

/// Makes the spans of the requests that have ended.
pub(super) struct Recorder(mpsc::UnboundedReceiver<(RequestSpan, RequestTimes)>);

impl Sampler {
    pub(super) fn new(share: tracing::Span, streams: u32) -> (Self, Recorder) {
        let (ended, received) = mpsc::unbounded_channel();
        let streams = if RequestSpan::under(&share).is_some() {
            streams
        } else {
            0
        };
        (
            Self {
                share,
                streams,
                ended,
            },
            Recorder(received),
        )
    }

    pub(super) fn follows(&self, slot: u32) -> bool {
        slot < self.streams
    }

    pub(super) fn choose(&self, place: Place) -> Option<Sample> {
        let is_chosen = place.ordinal == 0 || place.ordinal.is_power_of_two();
        if !self.follows(place.slot) || !is_chosen {
            return None;
        }
        Some(Sample {
            span: RequestSpan::under(&self.share)?,
            ended: self.ended.clone(),
        })
    }
}

impl Recorder {
    pub(super) fn record(&mut self) {
        while let Ok((span, times)) = self.0.try_recv() {
            span.record(times);
        }
    }
}
