//! What one completion chunk says, in any engine's spelling. Parsing borrows and doesn't allocate.

use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Token counts that a server reported. Each runs from the request's start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub(crate) prompt: Option<u64>,
    pub(crate) output: Option<u64>,
    pub(crate) cached: Option<u64>,
    pub(crate) reasoning: Option<u64>,
    pub(crate) drafted: Option<u64>,
}

impl Usage {
    /// These counts, with the gaps filled from the others.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            prompt: self.prompt.or(other.prompt),
            output: self.output.or(other.output),
            cached: self.cached.or(other.cached),
            reasoning: self.reasoning.or(other.reasoning),
            drafted: self.drafted.or(other.drafted),
        }
    }
}

/// One chunk. Its texts keep their JSON escapes.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Chunk<'a> {
    pub(super) id: &'a str,
    pub(super) content: &'a str,
    pub(super) reasoning: &'a str,
    /// The JSON inside its tool calls.
    pub(super) tool_calls: &'a str,
    pub(super) token_ids: u64,
    pub(super) usage: Usage,
    pub(super) finish_reason: &'a str,
    pub(super) is_error: bool,
}

impl<'a> Chunk<'a> {
    /// The piece of a tool call's arguments that it holds.
    pub(super) fn arguments(&self) -> &'a str {
        let value = self
            .tool_calls
            .split_once("\"arguments\"")
            .map_or("", |(_, rest)| rest.trim_start_matches([':', ' ']));
        serde_json::Deserializer::from_str(value)
            .into_iter()
            .next()
            .and_then(Result::ok)
            .map_or("", |value| text(Some(value)))
    }

    pub(super) fn parse(json: &'a str) -> Result<Self, serde_json::Error> {
        let raw: Raw = serde_json::from_str(json)?;
        let choice = raw
            .choices
            .and_then(|choices| choices.first)
            .unwrap_or_default();
        let delta = choice.delta.unwrap_or_default();
        let either = |first, second| {
            Some(text(first))
                .filter(|text| !text.is_empty())
                .unwrap_or_else(|| text(second))
        };
        let usage = raw
            .usage
            .or(choice.usage)
            .or(raw.x_groq.and_then(|groq| groq.usage))
            .unwrap_or_default();
        // llama.cpp's progress chunks can carry the timings of the slot's previous request.
        let timings = raw
            .timings
            .filter(|_| raw.prompt_progress.is_none())
            .unwrap_or_default();
        let positive = |count: Option<u64>| count.filter(|count| *count > 0);
        let reported = Usage {
            // Ollama sends a usage of zeros until the real one.
            prompt: positive(usage.prompt_tokens),
            output: positive(usage.completion_tokens),
            cached: usage
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens),
            reasoning: positive(
                usage
                    .completion_tokens_details
                    .and_then(|details| details.reasoning_tokens)
                    .or(usage.reasoning_tokens),
            ),
            drafted: None,
        };
        let timed = Usage {
            prompt: positive(
                timings
                    .prompt_n
                    .zip(timings.cache_n)
                    .map(|(new, cached)| new.saturating_add(cached)),
            ),
            output: positive(timings.predicted_n),
            cached: timings.cache_n,
            reasoning: None,
            drafted: positive(timings.draft_n),
        };
        Ok(Self {
            id: text(raw.id),
            content: either(delta.content, choice.text),
            reasoning: either(delta.reasoning, delta.reasoning_content),
            tool_calls: either(delta.tool_calls, delta.function_call),
            token_ids: choice.token_ids.map_or(0, |ids| ids.count),
            usage: reported.or(timed),
            finish_reason: text(choice.finish_reason),
            is_error: !text(raw.error).is_empty() || text(raw.object) == "error",
        })
    }
}

/// The inside of a string, array or object; empty for null and for an empty one.
fn text(value: Option<&RawValue>) -> &str {
    match value.map_or("", RawValue::get) {
        json if json.starts_with('"') => &json[1..json.len() - 1],
        json if json.starts_with(['[', '{']) => json[1..json.len() - 1].trim(),
        "false" => "",
        json => json,
    }
}

#[derive(Deserialize)]
struct Raw<'a> {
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
    delta: Option<Delta<'a>>,
    text: Option<&'a RawValue>,
    finish_reason: Option<&'a RawValue>,
    token_ids: Option<List<IgnoredAny>>,
    usage: Option<RawUsage>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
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

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Timings {
    cache_n: Option<u64>,
    prompt_n: Option<u64>,
    predicted_n: Option<u64>,
    draft_n: Option<u64>,
}

#[derive(Deserialize)]
struct Groq {
    usage: Option<RawUsage>,
}

/// An array's first item and its length.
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
