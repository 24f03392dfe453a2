//! One span, from OTLP's JSON, Jaeger's, or a flat list.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::date;
use crate::record::guess_tokens;
use crate::sessions::messages::{Messages, characters};
use crate::sessions::rows::{Id, Number, Tokens, number_in};

/// Spans of these operations may have usage too, and generate no text themselves.
const OTHER_OPERATIONS: [&str; 4] = ["embeddings", "execute_tool", "create_agent", "retrieval"];

/// Any level of an export, down to a span. Each spelling of each field is here once.
#[derive(Deserialize)]
pub(super) struct Node {
    #[serde(
        default,
        alias = "resourceSpans",
        alias = "resource_spans",
        alias = "batches",
        alias = "scopeSpans",
        alias = "scope_spans",
        alias = "instrumentationLibrarySpans",
        alias = "data"
    )]
    spans: Option<Vec<Node>>,
    #[serde(alias = "traceId", alias = "traceID")]
    trace_id: Option<Id>,
    #[serde(alias = "spanId", alias = "spanID")]
    span_id: Option<Id>,
    #[serde(alias = "parentSpanId", alias = "parent_id")]
    parent_span_id: Option<Id>,
    references: Option<Vec<Reference>>,
    #[serde(alias = "startTimeUnixNano")]
    start_time_unix_nano: Option<Number>,
    #[serde(alias = "endTimeUnixNano")]
    end_time_unix_nano: Option<Number>,
    /// Jaeger's start and duration are in microseconds.
    #[serde(rename = "startTime")]
    start_micros: Option<Number>,
    duration: Option<Number>,
    start_time: Option<String>,
    end_time: Option<String>,
    #[serde(default, alias = "tags")]
    attributes: Value,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(rename = "spanID")]
    span_id: Id,
    #[serde(rename = "refType")]
    kind: Option<String>,
}

pub(super) struct Span {
    pub(super) trace: Id,
    pub(super) id: Id,
    pub(super) parent: Option<Id>,
    pub(super) conversation: Option<Id>,
    /// None unless it tells of a request to a model.
    pub(super) request: Option<Box<Request>>,
}

pub(super) struct Request {
    pub(super) start_s: f64,
    pub(super) end_s: f64,
    pub(super) usage: Usage,
    pub(super) messages: Messages,
    /// From the reply's text.
    pub(super) guessed_output: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) input: Option<u32>,
    pub(super) output: Option<u32>,
    pub(super) cached: Option<u32>,
}

impl Node {
    pub(super) fn each_span(
        mut self,
        trace: Option<Id>,
        each: &mut impl FnMut(Span) -> Result<(), String>,
    ) -> Result<(), String> {
        let trace = self.trace_id.take().or(trace);
        for node in self.spans.take().unwrap_or_default() {
            node.each_span(trace.clone(), each)?;
        }
        let Some(id) = self.span_id.take() else {
            return Ok(());
        };

        let attributes = Attributes::of(self.attributes.take());
        let request = self
            .request(&attributes)
            .map_err(|cause| format!("span {:.40}: {cause}", id.0))?;
        let child_of = self
            .references
            .into_iter()
            .flatten()
            .find(|reference| reference.kind.as_deref() != Some("FOLLOWS_FROM"));
        each(Span {
            trace: trace.unwrap_or(Id(String::new())),
            id,
            parent: self
                .parent_span_id
                .or(child_of.map(|reference| reference.span_id)),
            conversation: attributes
                .get(&["conversation.id"])
                .and_then(|id| Id::deserialize(id).ok()),
            request,
        })
    }

    fn request(&self, attributes: &Attributes) -> Result<Option<Box<Request>>, String> {
        let usage = Usage {
            input: attributes.tokens(&["usage.input_tokens", "usage.prompt_tokens"])?,
            output: attributes.tokens(&["usage.output_tokens", "usage.completion_tokens"])?,
            cached: attributes.tokens(&[
                "usage.cache_read_input_tokens",
                "usage.cache_read.input_tokens",
            ])?,
        };
        let messages = Messages::of(&attributes.input_messages());
        let operation = attributes
            .get(&["operation.name"])
            .and_then(Value::as_str)
            .unwrap_or_default();
        let has_prompt = usage.input > Some(0) || messages.guessed_tokens().is_some();
        if !has_prompt || OTHER_OPERATIONS.contains(&operation) {
            return Ok(None);
        }

        let (start_s, end_s) = self.times_s()?;
        if end_s < start_s {
            return Err("it ends before it starts".into());
        }
        let output = attributes
            .listed("output.messages")
            .iter()
            .chain(&attributes.numbered("completion."))
            .chain(attributes.get(&["output.text"]))
            .map(characters)
            .sum();
        Ok(Some(Box::new(Request {
            start_s,
            end_s,
            usage,
            messages,
            guessed_output: (output > 0).then(|| guess_tokens(output)),
        })))
    }

    fn times_s(&self) -> Result<(f64, f64), String> {
        let of_text = |text: &str| date::parse(text, || Ok(false)).map(|nanos| nanos as f64 / 1e9);
        if let Some((start, end)) = self.start_time_unix_nano.zip(self.end_time_unix_nano) {
            Ok((start.0 / 1e9, end.0 / 1e9))
        } else if let Some((start, duration)) = self.start_micros.zip(self.duration) {
            Ok((start.0 / 1e6, (start.0 + duration.0) / 1e6))
        } else if let Some((start, end)) = self.start_time.as_ref().zip(self.end_time.as_ref()) {
            Ok((of_text(start)?, of_text(end)?))
        } else {
            Err("it has no start and end".into())
        }
    }
}

/// The attributes under `gen_ai`, by the rest of their names.
struct Attributes(BTreeMap<String, Value>);

impl Attributes {
    /// From a map, or from a list of keys and values.
    fn of(written: Value) -> Self {
        let pairs: Vec<(String, Value)> = match written {
            Value::Object(fields) => fields.into_iter().collect(),
            Value::Array(items) => items
                .into_iter()
                .filter_map(|mut item| {
                    Some((
                        item.get("key")?.as_str()?.to_owned(),
                        untyped(item.get_mut("value")?.take()),
                    ))
                })
                .collect(),
            _ => Vec::new(),
        };
        Self(
            pairs
                .into_iter()
                .filter_map(|(name, value)| Some((name.strip_prefix("gen_ai.")?.to_owned(), value)))
                .collect(),
        )
    }

    fn get(&self, names: &[&str]) -> Option<&Value> {
        names
            .iter()
            .find_map(|name| self.0.get(*name).filter(|value| !value.is_null()))
    }

    fn tokens(&self, names: &[&str]) -> Result<Option<u32>, String> {
        let Some(value) = self.get(names) else {
            return Ok(None);
        };
        let count =
            number_in(value).ok_or_else(|| format!("its gen_ai.{} is not a number", names[0]))?;
        Ok(Some(Tokens::try_from(Number(count))?.0))
    }

    fn input_messages(&self) -> Vec<Value> {
        [
            self.listed("system_instructions"),
            self.listed("input.messages"),
            self.numbered("prompt."),
        ]
        .concat()
    }

    /// A list, which may be JSON inside a string.
    fn listed(&self, name: &str) -> Vec<Value> {
        match self.0.get(name) {
            Some(Value::Array(items)) => items.clone(),
            Some(Value::String(text)) => {
                serde_json::from_str(text).unwrap_or_else(|_| vec![json!(text)])
            }
            _ => Vec::new(),
        }
    }

    /// Messages whose fields are attributes, such as `prompt.0.content`.
    fn numbered(&self, prefix: &str) -> Vec<Value> {
        let mut messages: BTreeMap<u32, Map<String, Value>> = BTreeMap::new();
        for (name, value) in &self.0 {
            if let Some((number, field)) = name
                .strip_prefix(prefix)
                .and_then(|rest| rest.split_once('.'))
                && let Ok(number) = number.parse()
            {
                messages
                    .entry(number)
                    .or_default()
                    .insert(field.into(), value.clone());
            }
        }
        messages.into_values().map(Value::Object).collect()
    }
}

/// OTLP wraps each value in the name of its type.
fn untyped(value: Value) -> Value {
    let Value::Object(wrapper) = value else {
        return value;
    };
    let Some((kind, mut inner)) = wrapper.into_iter().next() else {
        return Value::Null;
    };
    let Some(Value::Array(items)) = inner.get_mut("values").map(Value::take) else {
        return inner;
    };
    if kind.starts_with("array") {
        return items.into_iter().map(untyped).collect();
    }
    items
        .into_iter()
        .filter_map(|mut item| {
            Some((
                item.get("key")?.as_str()?.to_owned(),
                untyped(item.get_mut("value")?.take()),
            ))
        })
        .collect()
}
