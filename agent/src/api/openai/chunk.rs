//! One completion chunk, in any engine's spelling. Parsing borrows and doesn't allocate.

use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::api::event::{Delta, Event, Finish, Usage};

pub(super) fn parse(json: &str) -> Result<Event<'_>, serde_json::Error> {
    let chunk: Chunk = serde_json::from_str(json)?;
    if !inside(chunk.error).is_empty() || inside(chunk.object) == "error" {
        return Ok(Event::Error);
    }

    let choice = chunk
        .choices
        .and_then(|choices| choices.first)
        .unwrap_or_default();
    let delta = choice.delta.unwrap_or_default();
    let usage = chunk
        .usage
        .or(choice.usage)
        .or(chunk.x_groq.and_then(|groq| groq.usage))
        .unwrap_or_default();
    // llama.cpp's progress chunks can carry the timings of the slot's previous request.
    let timings = if chunk.prompt_progress.is_some() {
        Timings::default()
    } else {
        chunk.timings.unwrap_or_default()
    };
    let tool_calls = first_filled(delta.tool_calls, delta.function_call);
    let finish = match inside(choice.finish_reason) {
        "" => None,
        reason @ ("abort" | "error" | "content_filter") => Some(Finish::Aborted(reason)),
        _ => Some(Finish::Complete),
    };
    Ok(Event::Delta(Delta {
        id: inside(chunk.id),
        content: first_filled(delta.content, choice.text),
        reasoning: first_filled(delta.reasoning, delta.reasoning_content),
        tool_call: (!tool_calls.is_empty()).then(|| arguments(tool_calls)),
        token_ids: choice.token_ids.map_or(0, |ids| ids.count),
        usage: usage.counts().or(timings.counts()),
        finish,
    }))
}

/// The inside of a string, array or object; empty for null and for an empty one.
fn inside(value: Option<&RawValue>) -> &str {
    match value.map_or("", RawValue::get) {
        json if json.starts_with('"') => &json[1..json.len() - 1],
        json if json.starts_with(['[', '{']) => json[1..json.len() - 1].trim(),
        "false" => "",
        json => json,
    }
}

fn first_filled<'a>(first: Option<&'a RawValue>, second: Option<&'a RawValue>) -> &'a str {
    match inside(first) {
        "" => inside(second),
        text => text,
    }
}

/// The piece of the arguments in a chunk's tool calls.
fn arguments(tool_calls: &str) -> &str {
    let Some((_, rest)) = tool_calls.split_once("\"arguments\"") else {
        return "";
    };
    let mut values =
        serde_json::Deserializer::from_str(rest.trim_start_matches([':', ' '])).into_iter();
    inside(values.next().and_then(Result::ok))
}

/// Ollama sends a usage of zeros until the real one.
fn positive(count: Option<u64>) -> Option<u64> {
    count.filter(|count| *count > 0)
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<List<Choice<'a>>>,
    usage: Option<RawUsage>,
    timings: Option<Timings>,
    prompt_progress: Option<IgnoredAny>,
    x_groq: Option<Groq>,
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<RawDelta<'a>>,
    text: Option<&'a RawValue>,
    finish_reason: Option<&'a RawValue>,
    token_ids: Option<List<IgnoredAny>>,
    usage: Option<RawUsage>,
}

#[derive(Default, Deserialize)]
struct RawDelta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
    function_call: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct RawUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    /// Where SGLang puts it.
    reasoning_tokens: Option<u64>,
}

impl RawUsage {
    fn counts(self) -> Usage {
        let reasoning = self
            .completion_tokens_details
            .and_then(|details| details.reasoning_tokens)
            .or(self.reasoning_tokens);
        Usage {
            prompt: positive(self.prompt_tokens),
            output: positive(self.completion_tokens),
            cached: self
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens),
            reasoning: positive(reasoning),
            drafted: None,
        }
    }
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

/// llama.cpp's counts.
#[derive(Default, Deserialize)]
struct Timings {
    cache_n: Option<u64>,
    prompt_n: Option<u64>,
    predicted_n: Option<u64>,
    draft_n: Option<u64>,
}

impl Timings {
    fn counts(self) -> Usage {
        let prompt = self
            .prompt_n
            .zip(self.cache_n)
            .map(|(new, cached)| new.saturating_add(cached));
        Usage {
            prompt: positive(prompt),
            output: positive(self.predicted_n),
            cached: self.cache_n,
            reasoning: None,
            drafted: positive(self.draft_n),
        }
    }
}

#[derive(Deserialize)]
struct Groq {
    usage: Option<RawUsage>,
}

/// An array's first item and its length, without the allocation that a `Vec` would cost.
struct List<T> {
    first: Option<T>,
    count: u64,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
                let first = items.next_element()?;
                let mut count = u64::from(first.is_some());
                while count > 0 && items.next_element::<IgnoredAny>()?.is_some() {
                    count += 1;
                }
                Ok(List { first, count })
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}
