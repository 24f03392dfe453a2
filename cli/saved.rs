//! The record of a run's flags, which holds no secret.

use serde_json::Value;
use tokenswarm_common::redact;
use tokenswarm_coordinator::Settings;

use crate::config::Flags;

/// Flags that are secret, or belong to one invocation.
const UNSAVED: [&str; 11] = [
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
pub(crate) fn config(flags: &Flags, settings: &Settings) -> String {
    let mut flags = flags.clone();
    flags.0.retain(|name, _| !UNSAVED.contains(&name.as_str()));
    let body = settings
        .workload
        .asked
        .get("extra-body")
        .map(Value::to_string);
    flags.0.extend(
        body.filter(|body| body.contains(redact::MARK))
            .map(|body| ("extra-body".into(), vec![body.into()])),
    );
    let meta = settings
        .setup
        .meta
        .iter()
        .map(|(key, value)| format!("{key}={value}").into())
        .collect();
    let command = settings
        .setup
        .launch_command
        .iter()
        .map(Into::into)
        .collect();
    let hidden = |urls: &[String]| {
        urls.iter()
            .map(|url| redact::command(url).into())
            .collect::<Vec<_>>()
    };
    let pages = if settings.reads_metrics {
        hidden(&settings.target.metrics_urls)
    } else {
        vec!["none".into()]
    };
    let gpu_pages = hidden(&settings.gpu_urls);
    for (name, redacted) in [
        ("meta", meta),
        ("launch-command", command),
        ("metrics-url", pages),
        ("gpu-metrics-url", gpu_pages),
    ] {
        flags
            .0
            .entry(name.into())
            .and_modify(|values| *values = redacted);
    }
    format!(
        "# `tokenswarm run --config` with this file repeats the run. Keys and headers are never saved.\n{}",
        flags.to_toml()
    )
}
