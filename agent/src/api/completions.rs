//! `/v1/completions`. It has no chat template, so a conversation is one growing text.

use serde_json::{Map, Value};
use tokenswarm_common::protocol::Target;

use super::codec::{Ask, Codec, Frame};
use super::event::Event;
use super::openai;

pub(super) struct Completions;

impl Codec for Completions {
    fn route(&self) -> &'static str {
        "/completions"
    }

    fn frame(&self) -> Frame {
        Frame {
            opening: r#","prompt":""#,
            before_reply: "",
            after_reply: "",
            closing: r#""}"#,
            empty_reply: "",
        }
    }

    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value> {
        row
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_options(fields, target, ask);
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        openai::decode(data)
    }
}
