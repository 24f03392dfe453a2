//! `/v1/chat/completions`.

use serde_json::{Map, Value, json};
use tokenswarm_common::protocol::Target;

use super::codec::{Ask, Codec, Frame};
use super::event::Event;
use super::openai;

pub(super) struct Chat;

impl Codec for Chat {
    fn route(&self) -> &'static str {
        "/chat/completions"
    }

    fn frame(&self) -> Frame {
        Frame {
            opening: r#","messages":[{"role":"user","content":""#,
            before_reply: r#""},{"role":"assistant","content":""#,
            after_reply: r#""},{"role":"user","content":""#,
            closing: r#""}]}"#,
            empty_reply: "OK.",
        }
    }

    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value> {
        let as_message = |(name, value): (String, Value)| match name.as_str() {
            "prompt" => (
                "messages".into(),
                json!([{"role": "user", "content": value}]),
            ),
            _ => (name, value),
        };
        row.into_iter().map(as_message).collect()
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_options(fields, target, ask);
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        openai::decode(data)
    }
}
