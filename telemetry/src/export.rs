//! Sends spans to an OTLP collector, from threads of its own.

use std::error::Error;
use std::sync::Once;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tokio::runtime::Runtime;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use crate::environment::{self, Collector, Protocol};
use crate::request::Ids;

/// The longest that a collector can delay the program's end.
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// Flushes what is left when dropped.
pub struct Exporter {
    provider: SdkTracerProvider,
    runtime: Option<Runtime>,
}

impl Exporter {
    /// None unless the environment names a collector or asks for OTLP. Must be called outside any
    /// tokio runtime.
    pub fn from_environment() -> Result<Option<Self>, Box<dyn Error>> {
        let Some(collector) = environment::collector()? else {
            return Ok(None);
        };
        let (exporter, runtime) = match collector.protocol {
            Protocol::Grpc => {
                let runtime = tokio::runtime::Builder::new_multi_thread()
                    .worker_threads(1)
                    .enable_all()
                    .build()?;
                (
                    runtime.block_on(async { over_grpc(collector) })?,
                    Some(runtime),
                )
            }
            Protocol::Http => (over_http(&collector)?, None),
        };
        let mut resource = Resource::builder();
        if !environment::names_the_service() {
            resource = resource.with_service_name("tokenswarm");
        }
        let exporter = Watched {
            exporter,
            runtime: runtime.as_ref().map(|runtime| runtime.handle().clone()),
        };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_id_generator(Ids)
            .with_batch_exporter(exporter)
            .build();
        opentelemetry::global::set_tracer_provider(provider.clone());
        Ok(Some(Self { provider, runtime }))
    }

    /// Turns tokenswarm's own spans into OpenTelemetry's, whatever the log's filter.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.provider.tracer("tokenswarm"));
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false);
        layer.with_filter(Targets::new().with_target("tokenswarm", tracing::Level::INFO))
    }
}

/// Must be called within the runtime that is to carry it.
fn over_grpc(collector: Collector) -> Result<opentelemetry_otlp::SpanExporter, Box<dyn Error>> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    if collector.is_tls {
        builder = builder.with_tls_config(
            ClientTlsConfig::new()
                .with_native_roots()
                .ca_certificate(Certificate::from_pem(collector.authority)),
        );
    }
    Ok(builder.build()?)
}

fn over_http(collector: &Collector) -> Result<opentelemetry_otlp::SpanExporter, Box<dyn Error>> {
    let tls = tokenswarm_credentials::client_config(&collector.authority, collector.is_tls)?;
    let client = reqwest::blocking::Client::builder()
        .tls_backend_preconfigured(tls)
        .timeout(collector.timeout)
        .build()?;
    Ok(opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_http_client(client)
        .build()?)
}

impl Drop for Exporter {
    fn drop(&mut self) {
        warn_once(&self.provider.shutdown_with_timeout(LAST_FLUSH));
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn warn_once(result: &OTelSdkResult) {
    static WARNING: Once = Once::new();
    if let Err(error) = result {
        WARNING.call_once(|| {
            tracing::warn!(
                "traces can't be sent to the collector, and the run goes on without them: {error}"
            )
        });
    }
}

/// Tells of the first failure, and lends tonic the runtime that the batching thread lacks.
#[derive(Debug)]
struct Watched {
    exporter: opentelemetry_otlp::SpanExporter,
    runtime: Option<tokio::runtime::Handle>,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = match &self.runtime {
            Some(runtime) => runtime.block_on(self.exporter.export(batch)),
            None => self.exporter.export(batch).await,
        };
        warn_once(&result);
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
