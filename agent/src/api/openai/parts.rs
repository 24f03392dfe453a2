//! Content that comes as a list of parts, as Mistral, Databricks and OpenRouter send reasoning.
//! Only such a chunk costs an allocation.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    /// Text, or a list of parts.
    #[serde(alias = "summary")]
    thinking: Option<&'a RawValue>,
}

/// The answer's text and the reasoning's, with their JSON escapes.
pub(super) fn split(list: &RawValue) -> serde_json::Result<(Cow<'_, str>, Cow<'_, str>)> {
    let mut content = Cow::default();
    let mut reasoning = Cow::default();
    for part in serde_json::from_str::<Vec<Part>>(list.get())? {
        match (part.thinking, part.kind.as_deref()) {
            (Some(parts), _) if parts.get().starts_with('[') => {
                for inner in serde_json::from_str::<Vec<Part>>(parts.get())? {
                    reasoning += text(inner.text);
                }
            }
            (Some(thinking), _) => reasoning += text(Some(thinking)),
            (None, Some("thinking" | "reasoning" | "reasoning.text")) => {
                reasoning += text(part.text)
            }
            (None, _) => content += text(part.text),
        }
    }
    Ok((content, reasoning))
}

/// Empty unless it is a string.
fn text(value: Option<&RawValue>) -> &str {
    let json = value.map_or("", RawValue::get);
    json.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or_default()
}
