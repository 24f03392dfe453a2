//! `/v1/chat/completions`.

use serde_json::{Map, Value};
use tokenswarm_common::protocol::Target;

use super::codec::{Ask, Codec, Frame, ImageFrame};
use super::event::Event;
use super::{openai, rows};

pub(super) struct Chat;

impl Codec for Chat {
    fn route(&self) -> &'static str {
        "/chat/completions"
    }

    fn frame(&self, _: &Target) -> Frame {
        Frame::of_messages(r#","messages":[{"role":"user","content":""#)
    }

    fn image_frame(&self) -> Option<ImageFrame> {
        Some(ImageFrame {
            opening: r#","messages":[{"role":"user","content":[{"type":"text","text":""#,
            before_image: r#",{"type":"image_url","image_url":{"url":"data:image/jpeg;base64,"#,
            after_image: r#""}}"#,
        })
    }

    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value> {
        rows::as_chat(row)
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
