//! Takes facts out of a server's JSON, where any may be missing or of another type.

use serde_json::Value;
use tokenswarm_common::protocol::ServerInfo;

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
