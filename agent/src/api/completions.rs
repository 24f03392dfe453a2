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

    fn frame(&self, _: &Target) -> Frame {
        Frame::of_text(r#","prompt":""#, r#""}"#)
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

    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error> {
        openai::decode_whole(body)
    }
}
