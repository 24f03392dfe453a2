//! `/v1/responses`.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokenswarm_common::protocol::Extension::{CachePrompt, CacheSalt, IgnoreEos, Store};
use tokenswarm_common::protocol::{Extension, Target};

use super::codec::{Ask, Codec, Frame, ImageFrame};
use super::event::{Delta, Event, Finish};
use super::json::inside;
use super::openai::{self, RawUsage};
use super::rows::{self, items};

pub(super) struct Responses;

impl Codec for Responses {
    fn route(&self) -> &'static str {
        "/responses"
    }

    fn extensions(&self, of_engine: &[Extension]) -> Vec<Extension> {
        let taken = [IgnoreEos, CacheSalt, CachePrompt]
            .into_iter()
            .filter(|extension| of_engine.contains(extension));
        taken.chain([Store]).collect()
    }

    fn frame(&self, _: &Target) -> Frame {
        Frame::of_messages(r#","input":[{"role":"user","content":""#)
    }

    fn image_frame(&self) -> Option<ImageFrame> {
        Some(ImageFrame {
            opening: r#","input":[{"role":"user","content":[{"type":"input_text","text":""#,
            before_image: r#",{"type":"input_image","detail":"auto","image_url":"data:image/jpeg;base64,"#,
            after_image: r#""}"#,
        })
    }

    fn needs_finish_reason(&self) -> bool {
        true
    }

    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value> {
        let convert = |(name, value): (String, Value)| match name.as_str() {
            "messages" => (
                "input".into(),
                items(&value).iter().flat_map(input_items).collect(),
            ),
            "tools" => (
                name,
                items(&value)
                    .iter()
                    .map(|tool| flattened(tool, "function"))
                    .collect(),
            ),
            "tool_choice" => (name, flattened(&value, "function")),
            "response_format" => (
                "text".into(),
                json!({"format": flattened(&value, "json_schema")}),
            ),
            "reasoning_effort" => ("reasoning".into(), json!({"effort": value})),
            _ => (name, value),
        };
        rows::as_chat(row).into_iter().map(convert).collect()
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_options_with_cap(fields, target, ask, "max_output_tokens");
    }

    /// It goes by the JSON's type, since some gateways name no event.
    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        if data == "[DONE]" {
            return Ok(Event::Done);
        }
        let event: RawEvent = serde_json::from_str(data)?;
        let kind = inside(event.kind);
        if matches!(kind, "error" | "response.failed") || !inside(event.error).is_empty() {
            return Ok(Event::Error);
        }
        let piece = inside(event.delta);
        let mut delta = Delta::default();
        match (
            kind.trim_start_matches("response."),
            event.response,
            event.item,
        ) {
            ("output_text.delta" | "refusal.delta", ..) => delta.content = piece.into(),
            ("reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta", ..) => {
                delta.reasoning = piece.into()
            }
            ("function_call_arguments.delta" | "custom_tool_call_input.delta", ..) => {
                delta.tool_call = Some(piece)
            }
            ("output_item.added", _, Some(item)) if inside(item.kind).ends_with("_call") => {
                delta.tool_call = Some("")
            }
            ("output_item.added", _, Some(item)) => {
                delta.opens_thinking = inside(item.kind) == "reasoning"
            }
            ("created", Some(response), _) => delta.id = inside(response.id),
            ("completed" | "incomplete", Some(response), _) => return Ok(response.ending()),
            _ => {}
        }
        Ok(Event::Delta(delta))
    }

    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error> {
        let response: Response = serde_json::from_str(body)?;
        let output: Vec<Item> = serde_json::from_str(response.output.map_or("[]", RawValue::get))?;
        let mut event = response.ending();
        if let Event::Delta(delta) = &mut event {
            for item in output {
                let kind = inside(item.kind);
                let parts: Option<Vec<Part>> =
                    serde_json::from_str(item.content.map_or("null", RawValue::get))?;
                let text: String = parts
                    .into_iter()
                    .flatten()
                    .map(|part| inside(part.text))
                    .collect();
                match kind {
                    "message" => delta.content.to_mut().push_str(&text),
                    "reasoning" => delta.reasoning.to_mut().push_str(&text),
                    _ => delta.tool_call = Some(""),
                }
            }
        }
        Ok(event)
    }
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    delta: Option<&'a RawValue>,
    response: Option<Response<'a>>,
    item: Option<Item<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    incomplete_details: Option<Incomplete<'a>>,
    error: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    usage: Option<RawUsage>,
}

#[derive(Deserialize)]
struct Incomplete<'a> {
    #[serde(borrow)]
    reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

impl<'a> Response<'a> {
    /// Reaching the cap is a success, though its status is `incomplete`.
    fn ending(self) -> Event<'a> {
        if !inside(self.error).is_empty() {
            return Event::Error;
        }
        let reason = inside(self.incomplete_details.and_then(|details| details.reason));
        let finish = match inside(self.status) {
            "incomplete" => openai::finish(reason).unwrap_or(Finish::Complete),
            "completed" | "" => Finish::Complete,
            other => Finish::Aborted(other),
        };
        Event::Delta(Delta {
            id: inside(self.id),
            usage: self.usage.unwrap_or_default().counts(),
            finish: Some(finish),
            ..Delta::default()
        })
    }
}

/// Chat nests under `inner` what stands beside the type here.
fn flattened(value: &Value, inner: &str) -> Value {
    let Some(fields) = value[inner].as_object() else {
        return value.clone();
    };
    let mut flat = json!({"type": value["type"]});
    for (name, field) in fields {
        flat[name] = field.clone();
    }
    flat
}

/// A tool's call and its result are items of their own.
fn input_items(message: &Value) -> Vec<Value> {
    let content = &message["content"];
    let role = message["role"].as_str().unwrap_or_default();
    if role == "tool" {
        return vec![json!({
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": rows::text_of(content),
        })];
    }
    let part = |part: &Value| match rows::image_url(part) {
        Some(url) => json!({"type": "input_image", "detail": "auto", "image_url": url}),
        None if part["type"] == "text" => json!({"type": "input_text", "text": part["text"]}),
        None => part.clone(),
    };
    let mut converted = Vec::new();
    match content {
        Value::Array(parts) if role != "assistant" => converted
            .push(json!({"role": role, "content": parts.iter().map(part).collect::<Value>()})),
        Value::Null => {}
        _ => converted.push(json!({"role": role, "content": rows::text_of(content)})),
    }
    for call in items(&message["tool_calls"]) {
        converted.push(json!({
            "type": "function_call",
            "call_id": call["id"],
            "name": call["function"]["name"],
            "arguments": call["function"]["arguments"],
        }));
    }
    converted
}
