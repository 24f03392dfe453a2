//! `/v1/audio/transcriptions`. A request is a form, and no JSON.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokenswarm_common::protocol::{Extension, Target};

use super::codec::{Ask, Codec, Frame};
use super::event::{Delta, Event, Finish, Usage};
use super::json::inside;
use super::openai::{self, RawUsage};

const CONTENT_TYPE: &str =
    "multipart/form-data; boundary=tokenswarm-5f1d0c9e7b3a48e2a6c4d8b0f2e19a73";

pub(super) struct Transcriptions;

impl Codec for Transcriptions {
    fn route(&self) -> &'static str {
        "/audio/transcriptions"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("content-type", CONTENT_TYPE)]
    }

    fn extensions(&self, _: &[Extension]) -> Vec<Extension> {
        vec![Extension::IncludeUsage]
    }

    fn frame(&self, _: &Target) -> Frame {
        Frame::of_text("", "")
    }

    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value> {
        row
    }

    /// Nothing fixes a transcript's length.
    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_model(fields, target, ask);
        if !target.has_whole_replies() {
            fields["stream"] = true.into();
            if target.extensions.contains(&Extension::IncludeUsage) {
                fields["stream_include_usage"] = true.into();
            }
        }
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        if data.contains("transcript.text.") {
            let event: Transcript = serde_json::from_str(data)?;
            match inside(event.kind) {
                "transcript.text.delta" => {
                    return Ok(Event::Delta(Delta {
                        content: inside(event.delta).into(),
                        ..Delta::default()
                    }));
                }
                "transcript.text.done" => return Ok(Event::Delta(event.ending())),
                _ => {}
            }
        }
        if !data.contains("\"choices\"")
            && let Ok(
                segment @ Transcript {
                    text: Some(_),
                    error: None,
                    ..
                },
            ) = serde_json::from_str(data)
        {
            return Ok(Event::Delta(Delta {
                content: inside(segment.text).into(),
                finish: Some(Finish::Segment),
                ..segment.ending()
            }));
        }
        // Engines send chat's chunks, with a finish reason for each 30 s of the recording.
        let mut event = openai::decode(data)?;
        if let Event::Delta(delta) = &mut event {
            delta.finish.take_if(|finish| *finish == Finish::Complete);
        }
        Ok(event)
    }

    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error> {
        let reply: Transcript = serde_json::from_str(body)?;
        if !inside(reply.error).is_empty() || reply.text.is_none() {
            return Ok(Event::Error);
        }
        Ok(Event::Delta(Delta {
            content: inside(reply.text).into(),
            ..reply.ending()
        }))
    }
}

#[derive(Deserialize)]
struct Transcript<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    delta: Option<&'a RawValue>,
    text: Option<&'a RawValue>,
    usage: Option<RawUsage>,
    error: Option<&'a RawValue>,
}

impl Transcript<'_> {
    fn ending<'a>(self) -> Delta<'a> {
        Delta {
            usage: self.usage.map_or(Usage::default(), RawUsage::counts),
            finish: Some(Finish::Complete),
            ..Delta::default()
        }
    }
}

/// The body of a request. `file` among the fields names the recording, whose kind servers tell by
/// that name's ending.
pub(crate) fn form(fields: &Value, recording: Bytes) -> Vec<Bytes> {
    let boundary = CONTENT_TYPE.rsplit('=').next().unwrap_or_default();
    let plain = |name: &str| name.replace(['"', '\r', '\n'], "");
    let mut before = String::new();
    for (name, value) in fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != "file")
    {
        for item in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            let text = item.as_str().map_or_else(|| item.to_string(), Into::into);
            before += &format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"\r\n\r\n{text}\r\n",
                plain(name)
            );
        }
    }
    let file = plain(fields["file"].as_str().unwrap_or_default());
    before += &format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{file}\"\r\n"
    );
    before += "Content-Type: application/octet-stream\r\n\r\n";
    vec![
        before.into(),
        recording,
        format!("\r\n--{boundary}--\r\n").into(),
    ]
}
