//! Takes facts out of a server's JSON, where any may be missing or of another type.

use serde_json::Value;
use tokenswarm_common::protocol::ServerInfo;
use tokenswarm_common::redact;
use tokenswarm_common::text::one_line;

/// A positive whole number.
pub(crate) fn count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?)
        .ok()
        .filter(|count| *count > 0)
}

/// Text that isn't empty.
pub(super) fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

/// Keeps a fact for the report's header, if it is known.
pub(super) fn fact(server: &mut ServerInfo, name: &str, value: Option<String>) {
    if let Some(value) = value {
        server.facts.insert(name.to_owned(), value);
    }
}

/// Keeps a setting, unless it is a secret or a path, or differs between two starts of one command.
pub(super) fn flag(server: &mut ServerInfo, name: &str, value: &str) {
    const MOST_FLAGS: usize = 500;
    const LONGEST: usize = 200;
    const PASSING_WORDS: [&str; 14] = [
        "seed", "port", "host", "addr", "url", "ip", "id", "pid", "path", "dir", "file", "hash",
        "status", "engine",
    ];
    let is_passing = name.split('_').any(|word| PASSING_WORDS.contains(&word));
    let is_unset = matches!(value, "" | "None");
    if is_passing
        || is_unset
        || value.starts_with(['/', '.', '~'])
        || redact::is_secret_name(name)
        || server.flags.len() >= MOST_FLAGS
    {
        return;
    }
    server.flags.insert(
        one_line(name, LONGEST),
        one_line(&redact::command(value), LONGEST),
    );
}

/// Keeps an object's texts, numbers and switches.
pub(super) fn flags(server: &mut ServerInfo, settings: &Value) {
    for (name, value) in settings.as_object().into_iter().flatten() {
        match value {
            Value::String(text) => flag(server, name, text),
            Value::Bool(_) | Value::Number(_) => flag(server, name, &value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => {}
        }
    }
}

/// Such as `tensor 4, data 2`, from the settings of these names. None on one device.
pub(super) fn parallelism(settings: &Value, names: [&str; 3]) -> Option<String> {
    let sizes = ["tensor", "pipeline", "data"]
        .into_iter()
        .zip(names)
        .filter_map(|(kind, name)| {
            count(&settings[name])
                .filter(|size| *size > 1)
                .map(|size| format!("{kind} {size}"))
        });
    Some(sizes.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_kept_without_secrets_paths_and_what_differs_at_each_start() {
        let mut server = ServerInfo::default();
        let settings = serde_json::json!({"tp_size": 4, "dp_size": 2, "api_key": "hunter22", "random_seed": 7,
    "lora": "/home/me/a", "chunked_prefill_size": 8192, "note": "--password hunter22"});
        flags(&mut server, &settings);
        assert_eq!(
            Vec::from_iter(server.flags.keys()),
            ["chunked_prefill_size", "dp_size", "note", "tp_size"]
        );
        assert!(!server.flags["note"].contains("hunter22"));
        assert_eq!(
            parallelism(&settings, ["tp_size", "pp_size", "dp_size"]).unwrap(),
            "tensor 4, data 2"
        );
    }
}
