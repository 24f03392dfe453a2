//! Recorded messages. Only their lengths and their hashes are kept, and never their text.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::recorder::Block;
use crate::record::guess_tokens;

/// These name a part of a message, and are no text of it.
const LABELS: [&str; 6] = [
    "role",
    "type",
    "id",
    "tool_call_id",
    "name",
    "cache_control",
];

/// A prompt's messages.
#[derive(Default)]
pub(super) struct Messages(Vec<Message>);

/// Its fields cover all the messages up to this one.
struct Message {
    hash: u64,
    characters: usize,
}

impl Messages {
    pub(super) fn of<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut hasher = DefaultHasher::new();
        let mut so_far = 0;
        let message = |message: &Value| {
            each_text(message, &mut |text| {
                text.hash(&mut hasher);
                so_far += text.chars().count();
            });
            Message {
                hash: hasher.finish(),
                characters: so_far,
            }
        };
        Self(messages.into_iter().map(message).collect())
    }

    fn characters(&self) -> usize {
        self.0.last().map_or(0, |last| last.characters)
    }

    /// None without any text.
    pub(super) fn guessed_tokens(&self) -> Option<u32> {
        Some(guess_tokens(self.characters())).filter(|tokens| *tokens > 0)
    }

    /// The prompt's tokens are dealt out by the messages' lengths.
    pub(super) fn blocks(&self, prompt_tokens: u32) -> Vec<Block> {
        let all = self.characters().max(1) as f64;
        self.0
            .iter()
            .map(|message| Block {
                id: message.hash,
                end_tokens: (f64::from(prompt_tokens) * message.characters as f64 / all) as u32,
            })
            .collect()
    }
}

pub(super) fn characters(value: &Value) -> usize {
    let mut count = 0;
    each_text(value, &mut |text| count += text.chars().count());
    count
}

fn each_text(value: &Value, each: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) if !text.starts_with("data:") => each(text),
        Value::Array(items) => items.iter().for_each(|item| each_text(item, each)),
        Value::Object(fields) => {
            for (_, field) in fields
                .iter()
                .filter(|(name, _)| !LABELS.contains(&name.as_str()))
            {
                each_text(field, each);
            }
        }
        _ => {}
    }
}
