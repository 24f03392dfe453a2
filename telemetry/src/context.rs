//! Carries a trace from one process to another.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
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

pub(crate) fn header_of(context: &Context) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers.remove("traceparent").unwrap_or_default()
}
