//! The record of a run's flags, which holds no secret.

use serde_json::Value;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::{address, redact};
use tokenswarm_coordinator::Settings;

use crate::config::Flags;

/// Flags that are secret, or belong to one invocation.
const UNSAVED: [&str; 12] = [
    "details",
    "log-result",
    "metrics-listen",
    "api-key",
    "header",
    "config",
    "output",
    "resume",
    "dry-run",
    "max-time",
    "format",
    "salt",
];

/// The config file that repeats this run.
pub(crate) fn config(flags: &Flags, settings: &Settings, mix: Option<&Mix>) -> String {
    let mut flags = flags.clone();
    flags.0.retain(|name, _| !UNSAVED.contains(&name.as_str()));
    for name in ["url", "proxy"] {
        for url in flags.0.get_mut(name).into_iter().flatten() {
            *url = address::redacted(&url.to_string_lossy()).into();
        }
    }

    // These flags may hold secrets, so their values are replaced by redacted ones.
    let mut replace = |name: &str, values: Vec<String>| {
        if let Some(given) = flags.0.get_mut(name) {
            *given = values.into_iter().map(Into::into).collect();
        }
    };
    let hidden = |urls: &[String]| urls.iter().map(|url| address::redacted(url)).collect();
    let setup = &settings.setup;
    replace(
        "meta",
        setup
            .meta
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
    );
    replace(
        "launch-command",
        setup.launch_command.iter().cloned().collect(),
    );
    replace(
        "model",
        settings
            .target
            .model
            .iter()
            .map(|model| settings.target.redact(model))
            .collect(),
    );
    replace("gpu-metrics-url", hidden(&settings.gpu_urls));
    replace(
        "prefill-metrics-url",
        hidden(&settings.target.prefill_metrics_urls),
    );
    if settings.reads_metrics {
        replace("metrics-url", hidden(&settings.target.metrics_urls));
    }
    if let Some(mix) = mix.filter(|mix| mix.has_tenants()) {
        replace("workload", vec![settings.target.redact(&mix.setting)]);
    }
    let body = settings
        .workload
        .asked
        .get("extra-body")
        .map(Value::to_string);
    if let Some(body) = body
        && body.contains(redact::MARK)
    {
        replace("extra-body", vec![body]);
    }
    format!(
        "# `tokenswarm run --config` with this file repeats the run. Keys and headers are never \
         saved.\n{}",
        flags.to_toml()
    )
}
