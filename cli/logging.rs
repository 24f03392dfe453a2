//! The log and the traces.

use tokenswarm_telemetry::Exporter;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::console::Console;

/// `RUST_LOG` replaces the filter. Traces are sent until the exporter is dropped.
pub(crate) fn start(console: &Console, filter: &str) -> Option<Exporter> {
    let exporter = Exporter::from_environment();
    let filter = std::env::var("RUST_LOG")
        .ok()
        .filter(|filter| !filter.is_empty())
        .unwrap_or(filter.into());
    let writer = console.clone();
    let log = fmt::layer()
        .with_ansi(false)
        .with_writer(move || writer.clone());
    let log = if console.is_json {
        log.json().flatten_event(true).boxed()
    } else {
        log.without_time().with_target(false).boxed()
    };
    let log =
        log.with_filter(EnvFilter::new(filter).and(filter_fn(|metadata| metadata.is_event())));
    tracing_subscriber::registry()
        .with(log)
        .with(
            exporter
                .as_ref()
                .ok()
                .and_then(Option::as_ref)
                .map(Exporter::layer),
        )
        .init();
    exporter
        .inspect_err(|error| tracing::warn!("no traces will be sent: {error}"))
        .ok()
        .flatten()
}
