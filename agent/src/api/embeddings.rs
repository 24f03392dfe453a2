//! `/v1/embeddings`.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokenswarm_common::protocol::{Extension, Target};

use super::codec::{Ask, Codec, Frame};
use super::event::{Delta, Event, Finish, Usage};
use super::json::{count, inside};
use super::{openai, rows};

pub(super) struct Embeddings;

impl Codec for Embeddings {
    fn route(&self) -> &'static str {
        "/embeddings"
    }

    fn extensions(&self, _: &[Extension]) -> Vec<Extension> {
        vec![Extension::EncodingFormat]
    }

    fn frame(&self, _: &Target) -> Frame {
        Frame::of_text(r#","input":[""#, r#""]}"#)
    }

    fn row_fields(&self, mut row: Map<String, Value>) -> Map<String, Value> {
        Map::from_iter([("input".into(), rows::inputs(&mut row))])
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_model(fields, target, ask);
        // As OpenAI's own clients ask.
        if target.extensions.contains(&Extension::EncodingFormat) {
            fields[Extension::EncodingFormat.name()] = "base64".into();
        }
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        self.decode_whole(data)
    }

    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error> {
        let reply: Reply = serde_json::from_str(body)?;
        if !inside(reply.error).is_empty() {
            return Ok(Event::Error);
        }
        // A vector of NaN comes as nulls.
        let is_vector = |item: &Item| {
            !inside(item.embedding).is_empty() && !inside(item.embedding).starts_with("null")
        };
        let answered = (0..)
            .zip(&reply.data)
            .filter(|(_, item)| is_vector(item))
            .map(|(place, item)| item.index.unwrap_or(place));
        Ok(batch_reply(
            inside(reply.id),
            answered,
            reply
                .usage
                .and_then(BatchUsage::tokens)
                .or(reply.meta.and_then(Meta::tokens)),
        ))
    }
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(default)]
    data: Vec<Item<'a>>,
    usage: Option<BatchUsage>,
    meta: Option<Meta>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    embedding: Option<&'a RawValue>,
}

/// Of all a request's inputs together.
#[derive(Deserialize)]
pub(super) struct BatchUsage {
    #[serde(default, deserialize_with = "count")]
    prompt_tokens: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    total_tokens: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    input_tokens: Option<u64>,
}

/// Where Cohere has the usage.
#[derive(Deserialize)]
pub(super) struct Meta {
    tokens: Option<BatchUsage>,
    billed_units: Option<BatchUsage>,
}

impl Meta {
    pub(super) fn tokens(self) -> Option<u64> {
        [self.tokens, self.billed_units]
            .into_iter()
            .flatten()
            .find_map(BatchUsage::tokens)
    }
}

impl BatchUsage {
    pub(super) fn tokens(self) -> Option<u64> {
        [self.prompt_tokens, self.input_tokens, self.total_tokens]
            .into_iter()
            .flatten()
            .find(|tokens| *tokens > 0)
    }
}

/// `answered` are the places of the inputs that got a result.
pub(super) fn batch_reply(
    id: &str,
    answered: impl Iterator<Item = u64>,
    tokens: Option<u64>,
) -> Event<'_> {
    Event::Delta(Delta {
        id,
        results: Some(answered.collect::<BTreeSet<_>>().len() as u64),
        usage: Usage {
            prompt: tokens,
            ..Usage::default()
        },
        finish: Some(Finish::Complete),
        ..Delta::default()
    })
}
