//! Spans of measured requests. One gets its id before the request is built, and is made after the
//! request has ended, so a load thread does no more for it than pass on three times.

use std::cell::Cell;
use std::time::SystemTime;

use opentelemetry::trace::{
    Span, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceId, Tracer,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::context::header_of;

thread_local! {
    /// The id of the next span that this thread starts. The SDK has no other way to choose one.
    static CHOSEN: Cell<Option<SpanId>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(crate) struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        RandomIdGenerator::default().new_trace_id()
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN
            .take()
            .unwrap_or_else(|| RandomIdGenerator::default().new_span_id())
    }
}

/// The span that a request will have.
#[derive(Clone, Debug)]
pub struct RequestSpan {
    parent: SpanContext,
    id: SpanId,
}

/// What became of a request.
#[derive(Clone, Debug)]
pub struct RequestTimes {
    pub sent: SystemTime,
    pub first_token: Option<SystemTime>,
    pub ended: SystemTime,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// The cause, if it failed.
    pub failure: Option<&'static str>,
}

impl RequestSpan {
    /// None unless the parent is being recorded.
    pub fn under(parent: &tracing::Span) -> Option<Self> {
        let parent = parent.context().span().span_context().clone();
        parent.is_sampled().then(|| Self {
            parent,
            id: Ids.new_span_id(),
        })
    }

    /// The header that makes the server's spans this one's children.
    pub fn traceparent(&self) -> String {
        let own = SpanContext::new(
            self.parent.trace_id(),
            self.id,
            self.parent.trace_flags(),
            false,
            Default::default(),
        );
        header_of(&Context::new().with_remote_span_context(own))
    }

    /// Makes the span, with the times as they were measured.
    pub fn record(self, times: RequestTimes) {
        let counts = [
            ("gen_ai.usage.input_tokens", times.input_tokens),
            ("gen_ai.usage.output_tokens", times.output_tokens),
        ];
        let counts = counts
            .into_iter()
            .filter_map(|(name, count)| Some(KeyValue::new(name, i64::try_from(count?).ok()?)));
        let builder = SpanBuilder::from_name("request")
            .with_kind(SpanKind::Client)
            .with_start_time(times.sent)
            .with_attributes(counts);
        CHOSEN.set(Some(self.id));
        let mut span = opentelemetry::global::tracer("tokenswarm").build_with_context(
            builder,
            &Context::new().with_remote_span_context(self.parent),
        );
        CHOSEN.set(None);
        if let Some(at) = times.first_token {
            span.add_event_with_timestamp("first token", at, Vec::new());
        }
        if let Some(cause) = times.failure {
            span.set_attribute(KeyValue::new("error.type", cause));
            span.set_status(Status::error(cause));
        }
        span.end_with_timestamp(times.ended);
    }
}
