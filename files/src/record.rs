//! One row, whatever the format.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::media::Kind;
use crate::usage::Apart;

/// What a chat template may add to a prompt.
const TEMPLATE_TOKENS: u32 = 128;
/// As in English.
const BYTES_A_TOKEN: usize = 4;
/// The difference of two times must fit in 64 bits.
const LARGEST_NS: f64 = 4.5e18;

/// A request as a file gives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Nanoseconds from an origin of the file's own.
    pub at_ns: Option<i64>,
    /// For a real prompt, a guess from its length.
    pub prompt_tokens: u32,
    pub output_tokens: Option<u32>,
    pub(crate) blocks: Vec<u64>,
    /// A real prompt: a JSON object with `messages` or `prompt`, and any other fields of the
    /// request.
    pub(crate) fields: String,
    pub(crate) media: BTreeSet<Kind>,
    /// Of a batch to embed or to rank; 0 for any other row.
    pub(crate) inputs: u32,
    pub(crate) longest_input_tokens: u32,
    /// A row of an OpenAI batch that isn't for the run's API.
    pub(crate) is_for_another_route: bool,
    /// Columns that hold much and aren't sent, with their bytes.
    pub(crate) unused: Vec<(String, usize)>,
    /// What the row shows of how its model's cached tokens are counted, where that is news.
    pub(crate) shows_apart: Option<(String, Apart)>,
    /// Empty for the run's.
    pub(crate) model: String,
    pub(crate) later_turns: Vec<LaterTurn>,
    /// The guess from its text, whatever length the row states.
    pub(crate) text_tokens: u32,
    /// A recording to transcribe, and its length.
    pub(crate) audio: Vec<u8>,
    pub(crate) audio_ms: u64,
}

/// A user's message after the first.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LaterTurn {
    pub(crate) text: String,
    pub(crate) think_ns: u64,
    pub(crate) output_tokens: Option<u32>,
}

impl Record {
    pub(crate) fn of_prompt(prompt: &str) -> Self {
        Self::of_fields(Map::from_iter([("prompt".into(), prompt.into())]))
    }

    /// Takes the length that the row states. No text has more tokens than bytes, so a far shorter
    /// one is an id or an excerpt, and sending it would make the server look fast.
    pub(crate) fn state_length(&mut self, stated: Option<u32>) -> Result<(), String> {
        let guessed = self.prompt_tokens;
        let stated = stated.unwrap_or(self.prompt_tokens);
        if !self.fields.is_empty() && stated > BYTES_A_TOKEN as u32 * guessed + TEMPLATE_TOKENS {
            return Err(format!(
                "the row says {stated} input tokens, but its text has about {guessed}. --column \
                 prompt=none sends made-up text of the stated lengths, and --column input=none \
                 sends the file's text"
            ));
        }
        self.prompt_tokens = stated;
        Ok(())
    }

    pub(crate) fn of_fields(fields: Map<String, Value>) -> Self {
        let bytes = ["prompt", "messages", "tools"]
            .into_iter()
            .filter_map(|name| fields.get(name))
            .map(text_bytes)
            .sum();
        Self {
            prompt_tokens: guess_tokens(bytes),
            text_tokens: guess_tokens(bytes),
            media: fields.get("messages").map(Kind::all_in).unwrap_or_default(),
            fields: Value::from(fields).to_string(),
            ..Self::default()
        }
    }

    /// The ids of its prompt's first blocks.
    pub fn blocks(&self) -> &[u64] {
        &self.blocks
    }

    /// A real prompt as JSON, in the order in which a server reads it. It is empty for any other row.
    pub fn text(&self) -> String {
        let fields: BTreeMap<&str, &RawValue> =
            serde_json::from_str(&self.fields).unwrap_or_default();
        ["tools", "messages", "prompt"]
            .iter()
            .filter_map(|name| Some(fields.get(name)?.get()))
            .collect()
    }

    /// Each with a guess at its message's tokens, its reply's if the file has them, and the pause before it.
    pub fn later_turns(&self) -> impl Iterator<Item = (u32, Option<u32>, u64)> {
        self.later_turns.iter().map(|turn| {
            (
                guess_tokens(turn.text.len()),
                turn.output_tokens,
                turn.think_ns,
            )
        })
    }

    /// Whether it cost its server a prefill, as even a request that was cancelled did.
    pub fn is_prefilled(&self) -> bool {
        !self.is_for_another_route && self.prompt_tokens > 0
    }

    /// Why no server could take it.
    pub fn flaw(&self) -> Option<&'static str> {
        if self.is_for_another_route {
            Some("for another endpoint")
        } else if self.prompt_tokens == 0 {
            Some("no prompt")
        } else if self.output_tokens == Some(0) {
            Some("no output")
        } else {
            None
        }
    }
}

pub(crate) fn guess_tokens(bytes: usize) -> u32 {
    bytes.div_ceil(BYTES_A_TOKEN) as u32
}

pub(crate) fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) if text.starts_with("data:") && text.contains(";base64,") => 0,
        Value::String(text) => text.trim().len(),
        // A token's id.
        Value::Number(_) => BYTES_A_TOKEN,
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), "role" | "type" | "input_audio"))
            .map(|(_, value)| text_bytes(value))
            .sum(),
        _ => 0,
    }
}

/// What a time that is a bare number counts, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeUnit(i64);

impl TimeUnit {
    pub(crate) const SECOND: Self = Self(1_000_000_000);
    pub(crate) const MILLISECOND: Self = Self(1_000_000);

    /// Reads `s`, `ms` and the like.
    pub fn parse(name: &str) -> Option<Self> {
        Some(Self(match name {
            "ns" | "nanos" | "nanoseconds" => 1,
            "us" | "micros" | "microseconds" => 1000,
            "ms" | "msec" | "millis" | "milliseconds" => 1_000_000,
            "s" | "sec" | "secs" | "seconds" => 1_000_000_000,
            "min" | "minutes" => 60_000_000_000,
            "days" => 86_400_000_000_000,
            _ => return None,
        }))
    }

    /// A number so large that it must count from 1970 tells its own unit.
    pub(crate) fn of_epoch(value: f64) -> Option<Self> {
        match value {
            1e17.. => Some(Self(1)),
            1e14.. => Some(Self(1000)),
            1e11.. => Some(Self::MILLISECOND),
            _ => None,
        }
    }

    pub(crate) fn nanos(self, value: f64) -> Result<i64, String> {
        if (value * self.0 as f64).abs() >= LARGEST_NS {
            return Err(format!(
                "the time {value} is out of range; check --time-unit"
            ));
        }
        Ok(value.trunc() as i64 * self.0 + (value.fract() * self.0 as f64).round() as i64)
    }
}
