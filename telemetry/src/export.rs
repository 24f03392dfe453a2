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

use crate::request::Ids;

/// The longest that a collector can delay the program's end.
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// Flushes what is left when dropped.
pub struct Exporter {
    provider: SdkTracerProvider,
    runtime: Option<Runtime>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_lowercase())
        .filter(|value| !value.is_empty())
}

fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Exporter {
    /// None unless the environment names a collector or asks for OTLP. Must be called outside any tokio runtime.
    pub fn from_environment() -> Result<Option<Self>, Box<dyn Error>> {
        let endpoint = otlp_variable("ENDPOINT");
        let is_asked = variable("OTEL_TRACES_EXPORTER").map_or(endpoint.is_some(), |names| {
            names.split(',').any(|name| name.trim() == "otlp")
        });
        if !is_asked || variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
            return Ok(None);
        }
        let endpoint = endpoint.unwrap_or_default();
        let is_insecure = otlp_variable("INSECURE").is_some_and(|value| value == "true");
        let is_tls = endpoint.starts_with("https:")
            || !(endpoint.is_empty() || endpoint.contains("://") || is_insecure);
        // A path keeps its letters' case.
        let mut files = ["TRACES_", ""]
            .into_iter()
            .flat_map(|signal| std::env::var_os(format!("OTEL_EXPORTER_OTLP_{signal}CERTIFICATE")));
        let authority = files
            .find(|path| !path.is_empty())
            .map_or(Ok(Vec::new()), std::fs::read);
        let authority = authority
            .map_err(|error| format!("can't read OTEL_EXPORTER_OTLP_CERTIFICATE: {error}"))?;
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let usual = if endpoint.trim_end_matches('/').ends_with(":4317") {
            "grpc"
        } else {
            "http/protobuf"
        };
        let (exporter, runtime) = match otlp_variable("PROTOCOL").as_deref().unwrap_or(usual) {
            "grpc" => {
                let runtime = tokio::runtime::Builder::new_multi_thread()
                    .worker_threads(1)
                    .enable_all()
                    .build()?;
                let tls = ClientTlsConfig::new()
                    .with_native_roots()
                    .ca_certificate(Certificate::from_pem(authority));
                let builder = if is_tls {
                    builder.with_tonic().with_tls_config(tls)
                } else {
                    builder.with_tonic()
                };
                (runtime.block_on(async { builder.build() })?, Some(runtime))
            }
            "http/protobuf" => {
                let timeout = Duration::from_millis(
                    otlp_variable("TIMEOUT")
                        .and_then(|millis| millis.parse().ok())
                        .unwrap_or(10_000),
                );
                let client = reqwest::blocking::Client::builder().tls_backend_preconfigured(
                    tokenswarm_credentials::client_config(&authority, is_tls)?,
                );
                (
                    builder
                        .with_http()
                        .with_http_client(client.timeout(timeout).build()?)
                        .build()?,
                    None,
                )
            }
            other => {
                return Err(format!(
                    "OTEL_EXPORTER_OTLP_PROTOCOL is {other}; use grpc or http/protobuf"
                )
                .into());
            }
        };
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|list| list.contains("service.name="));
        let resource = if is_named {
            Resource::builder()
        } else {
            Resource::builder().with_service_name("tokenswarm")
        };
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

impl Drop for Exporter {
    fn drop(&mut self) {
        warn_once(&self.provider.shutdown_with_timeout(LAST_FLUSH));
        self.runtime
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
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
