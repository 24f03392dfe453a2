//! `/v1/rerank`, in the dialects of Jina and Cohere, SGLang and TEI.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokenswarm_common::protocol::{Extension, Target};

use super::codec::{Ask, Codec, Frame};
use super::embeddings::{BatchUsage, Meta, batch_reply};
use super::event::Event;
use super::json::inside;
use super::{openai, rows};

/// The model reads it again with each document.
const QUERY: &str = "Where does the river run?";

pub(super) struct Rerank;

impl Codec for Rerank {
    fn route(&self) -> &'static str {
        "/rerank"
    }

    fn other_routes(&self) -> &'static [&'static str] {
        &["/rerank", "/v2/rerank"]
    }

    fn extensions(&self, _: &[Extension]) -> Vec<Extension> {
        Vec::new()
    }

    fn frame(&self, target: &Target) -> Frame {
        let opening = if target.extensions.contains(&Extension::Texts) {
            r#","texts":[""#
        } else {
            r#","documents":[""#
        };
        Frame::of_text(opening, r#""]}"#)
    }

    fn row_fields(&self, mut row: Map<String, Value>) -> Map<String, Value> {
        let documents = ("documents".into(), rows::inputs(&mut row));
        row.remove_entry("query")
            .into_iter()
            .chain([documents])
            .collect()
    }

    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask) {
        openai::set_model(fields, target, ask);
        if fields["query"].is_null() {
            fields["query"] = QUERY.into();
        }
        if target.extensions.contains(&Extension::Texts)
            && let Some(documents) = fields
                .as_object_mut()
                .and_then(|own| own.remove("documents"))
        {
            fields["texts"] = documents;
        }
    }

    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error> {
        self.decode_whole(data)
    }

    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error> {
        let reply = if body.trim_start().starts_with('[') {
            Reply {
                results: serde_json::from_str(body)?,
                ..Reply::default()
            }
        } else {
            serde_json::from_str(body)?
        };
        if !inside(reply.error).is_empty() {
            return Ok(Event::Error);
        }
        let of_items = || {
            reply
                .results
                .iter()
                .map(|item| item.meta_info.as_ref()?.prompt_tokens)
                .try_fold(0, |sum: u64, tokens| sum.checked_add(tokens?))
        };
        let tokens = reply
            .usage
            .and_then(BatchUsage::tokens)
            .or(reply.meta.and_then(Meta::tokens))
            .or_else(of_items);
        let scored = (0..)
            .zip(&reply.results)
            .filter(|(_, item)| item.relevance_score.or(item.score).is_some());
        Ok(batch_reply(
            inside(reply.id),
            scored.map(|(place, item)| item.index.unwrap_or(place)),
            tokens,
        ))
    }
}

#[derive(Default, Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(default, alias = "data")]
    results: Vec<Item>,
    usage: Option<BatchUsage>,
    meta: Option<Meta>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item {
    index: Option<u64>,
    relevance_score: Option<f64>,
    score: Option<f64>,
    meta_info: Option<MetaInfo>,
}

/// SGLang's.
#[derive(Deserialize)]
struct MetaInfo {
    prompt_tokens: Option<u64>,
}
