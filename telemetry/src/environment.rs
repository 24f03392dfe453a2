//! The standard `OTEL_*` variables, as far as the SDK doesn't read them itself.

use std::time::Duration;

/// As OpenTelemetry's specification has it.
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Protocol {
    Grpc,
    Http,
}

pub(crate) struct Collector {
    pub(crate) protocol: Protocol,
    pub(crate) is_tls: bool,
    /// Certificates to trust beside the system's, as PEM.
    pub(crate) authority: Vec<u8>,
    pub(crate) timeout: Duration,
}

/// None unless the environment names a collector or asks for OTLP.
pub(crate) fn collector() -> Result<Option<Collector>, String> {
    let endpoint = otlp_variable("ENDPOINT");
    let is_asked = match variable("OTEL_TRACES_EXPORTER") {
        Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
        None => endpoint.is_some(),
    };
    if !is_asked || is_true(variable("OTEL_SDK_DISABLED")) {
        return Ok(None);
    }
    let endpoint = endpoint.unwrap_or_default();
    let lacks_a_scheme = !endpoint.is_empty() && !endpoint.contains("://");
    let is_tls =
        endpoint.starts_with("https:") || lacks_a_scheme && !is_true(otlp_variable("INSECURE"));
    let timeout_ms = otlp_variable("TIMEOUT").and_then(|millis| millis.parse().ok());
    Ok(Some(Collector {
        authority: authority()?,
        protocol: protocol(&endpoint)?,
        is_tls,
        timeout: timeout_ms.map_or(USUAL_TIMEOUT, Duration::from_millis),
    }))
}

pub(crate) fn names_the_service() -> bool {
    variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name="))
}

fn protocol(endpoint: &str) -> Result<Protocol, String> {
    match otlp_variable("PROTOCOL").as_deref() {
        Some("grpc") => Ok(Protocol::Grpc),
        Some("http/protobuf") => Ok(Protocol::Http),
        Some(other) => Err(format!(
            "OTEL_EXPORTER_OTLP_PROTOCOL is {other}; use grpc or http/protobuf"
        )),
        None if endpoint.trim_end_matches('/').ends_with(":4317") => Ok(Protocol::Grpc),
        None => Ok(Protocol::Http),
    }
}

fn authority() -> Result<Vec<u8>, String> {
    // A path keeps its letters' case, so this doesn't go through `variable`.
    for name in [
        "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_CERTIFICATE",
    ] {
        if let Some(path) = std::env::var_os(name)
            && !path.is_empty()
        {
            return std::fs::read(path)
                .map_err(|error| format!("can't read OTEL_EXPORTER_OTLP_CERTIFICATE: {error}"));
        }
    }
    Ok(Vec::new())
}

fn is_true(value: Option<String>) -> bool {
    value.as_deref() == Some("true")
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
