//! Pieces of an event's JSON, read without allocating.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The inside of a string, array or object; empty for null and for an empty one.
pub(super) fn inside(value: Option<&RawValue>) -> &str {
    match value.map_or("", RawValue::get) {
        json if json.starts_with('"') => &json[1..json.len() - 1],
        json if json.starts_with(['[', '{']) => json[1..json.len() - 1].trim(),
        "false" => "",
        json => json,
    }
}

/// Gateways write counts as `42.0`, and a missing one as `-1`.
pub(super) fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let json = <&RawValue>::deserialize(deserializer)?.get();
    let with_fraction = || {
        json.parse()
            .ok()
            .filter(|count: &f64| *count >= 0.0)
            .map(|count| count as u64)
    };
    Ok(json.parse().ok().or_else(with_fraction))
}
