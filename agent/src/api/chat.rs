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
        }
    }

    fn row_fields(&self, mut row: Map<String, Value>) -> Map<String, Value> {
        if let Some(prompt) = row.remove("prompt") {
            row.insert(
                "messages".into(),
                json!([{"role": "user", "content": prompt}]),
            );
        }
        row
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_options(fields, target, ask);
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        openai::decode(data)
    }
}
