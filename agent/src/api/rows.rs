//! A data set's rows are in chat's form. These help the other APIs to put them in their own.

use serde_json::{Map, Value, json};

/// With `messages` in place of any `prompt`.
pub(super) fn as_chat(row: Map<String, Value>) -> Map<String, Value> {
    let as_message = |(name, value): (String, Value)| match name.as_str() {
        "prompt" => (
            "messages".into(),
            json!([{"role": "user", "content": value}]),
        ),
        _ => (name, value),
    };
    row.into_iter().map(as_message).collect()
}

/// What a row has to embed or to rank: one text, or its own batch.
pub(super) fn inputs(row: &mut Map<String, Value>) -> Value {
    match row.remove("prompt") {
        Some(batch @ Value::Array(_)) => batch,
        one => one.into_iter().collect(),
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A message's content as one text.
pub(super) fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => items(parts)
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n"),
    }
}

/// None unless this part of a message is an image.
pub(super) fn image_url(part: &Value) -> Option<&str> {
    part["image_url"]["url"]
        .as_str()
        .or(part["image_url"].as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    use tokenswarm_common::api::Api;

    fn converted(api: Api) -> Value {
        let row = json!({
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]},
                {"role": "assistant", "content": null, "tool_calls": [{"id": "c", "type": "function", "function": {"name": "map", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c", "content": "Oslo"},
            ],
            "tools": [{"type": "function", "function": {"name": "map", "parameters": {"type": "object"}}}],
        });
        crate::api::codec(api)
            .row_fields(row.as_object().unwrap().clone())
            .into()
    }

    #[test]
    fn a_chat_row_becomes_responses_items() {
        assert_eq!(
            converted(Api::Responses),
            json!({
                "input": [
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": [{"type": "input_text", "text": "Where?"}, {"type": "input_image", "detail": "auto", "image_url": "data:image/png;base64,AAAA"}]},
                    {"type": "function_call", "call_id": "c", "name": "map", "arguments": "{}"},
                    {"type": "function_call_output", "call_id": "c", "output": "Oslo"},
                ],
                "tools": [{"type": "function", "name": "map", "parameters": {"type": "object"}}],
            })
        );
    }

    #[test]
    fn a_chat_row_becomes_messages_blocks() {
        assert_eq!(
            converted(Api::Messages),
            json!({
                "system": "Be brief.",
                "messages": [
                    {"role": "user", "content": [{"type": "text", "text": "Where?"}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}]},
                    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "map", "input": {}}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Oslo"}]},
                ],
                "tools": [{"name": "map", "input_schema": {"type": "object"}}],
            })
        );
    }
}
