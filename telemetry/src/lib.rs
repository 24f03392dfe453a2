//! One trace across a fleet's processes. Without the standard `OTEL_*` variables, all of this does nothing.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's needs.

mod export;
mod request;

use std::collections::HashMap;

pub use export::Exporter;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
pub use request::{RequestSpan, RequestTimes};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The W3C trace context of the current span; empty if nothing is traced.
pub fn traceparent() -> String {
    header_of(&Span::current().context())
}

/// Makes a span that has yet to be entered the child of one in another process.
pub fn adopt(span: Span, traceparent: &str) -> Span {
    let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    let _ = span
        .set_parent(TraceContextPropagator::new().extract_with_context(&Context::new(), &headers));
    span
}

fn header_of(context: &Context) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers.remove("traceparent").unwrap_or_default()
}
