//! Rows that hold a dialogue: ShareGPT's, a list of messages, or a list of the user's turns.

use serde_json::{Value, json};

use crate::column::Turns;
use crate::record::{LaterTurn, guess_tokens, text_bytes};

/// As many as a mix's conversation may have.
const MOST_TURNS: usize = 1000;

/// What is sent of a dialogue.
#[derive(Default)]
pub(super) struct Dialogue {
    /// Of the first request. Null if it has none.
    pub(super) messages: Value,
    /// The length of the reply that the file has for them.
    pub(super) output_tokens: Option<u32>,
    pub(super) later_turns: Vec<LaterTurn>,
}

struct Turn {
    role: String,
    text: String,
    /// Of its text and its tool calls.
    bytes: usize,
}

impl Turn {
    fn of(turn: &Value) -> Self {
        let role = field(turn, ["from", "role"]).as_str().unwrap_or_default();
        let text = match field(turn, ["value", "content"]) {
            Value::Array(parts) => parts
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect::<Vec<_>>()
                .join("\n"),
            text => text.as_str().unwrap_or_default().into(),
        };
        Self {
            role: role.trim().to_lowercase(),
            bytes: text.len() + text_bytes(&turn["tool_calls"]),
            text,
        }
    }

    fn is_users(&self) -> bool {
        matches!(self.role.as_str(), "human" | "user")
    }
}

fn field<'a>(turn: &'a Value, names: [&str; 2]) -> &'a Value {
    let is_it = |key: &str| {
        names
            .iter()
            .any(|name| key.trim().eq_ignore_ascii_case(name))
    };
    let found = turn
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| is_it(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

impl Dialogue {
    /// The user's first message, after any system prompt, and with `Turns::All` the later ones. The
    /// reply to each gives the length of its output.
    pub(super) fn of_turns(written: &[Value], wanted: Turns) -> Self {
        let turns: Vec<_> = written.iter().map(Turn::of).collect();
        let Some(first) = turns.iter().position(Turn::is_users) else {
            return Self::default();
        };
        let mut messages = Vec::new();
        for turn in &turns[..first] {
            if turn.role == "system" {
                messages.push(json!({"role": "system", "content": turn.text}));
            }
        }
        let written_content = field(&written[first], ["value", "content"]);
        let has_images = written_content
            .as_array()
            .is_some_and(|parts| parts.iter().any(|part| part.get("image_url").is_some()));
        let content = if has_images {
            written_content.clone()
        } else {
            turns[first].text.as_str().into()
        };
        messages.push(json!({"role": "user", "content": content}));
        let reply_to = |place: usize| {
            let reply = turns.get(place + 1).filter(|turn| !turn.is_users());
            reply.map(|reply| guess_tokens(reply.bytes))
        };
        let mut later_turns = Vec::new();
        if wanted == Turns::All {
            for (place, turn) in turns.iter().enumerate().skip(first + 1) {
                if turn.is_users()
                    && !turn.text.trim().is_empty()
                    && later_turns.len() + 1 < MOST_TURNS
                {
                    later_turns.push(LaterTurn {
                        text: turn.text.clone(),
                        output_tokens: reply_to(place),
                    });
                }
            }
        }

        Self {
            messages: messages.into(),
            output_tokens: reply_to(first),
            later_turns,
        }
    }

    /// Of the user's messages alone, as in MT-Bench.
    pub(super) fn of_texts(texts: &[Value], wanted: Turns) -> Self {
        let as_turn = |text: &Value| match text {
            Value::String(_) => json!({"role": "user", "content": text}),
            turn => turn.clone(),
        };
        Self::of_turns(&texts.iter().map(as_turn).collect::<Vec<_>>(), wanted)
    }

    /// One request of all the messages. A reply at their end, as in a fine-tuning file, gives the
    /// length of the output, unless the model is to go on with it.
    pub(super) fn of_messages(written: &[Value], continues_reply: bool) -> Self {
        let mut messages = written.to_vec();
        for role in messages
            .iter_mut()
            .filter_map(|message| message.get_mut("role"))
        {
            if let Some(name) = role.as_str() {
                *role = name.trim().to_lowercase().into();
            }
        }
        let is_reply = |message: &mut Value| {
            matches!(
                message["role"].as_str(),
                Some("assistant" | "model" | "gpt")
            ) && message["prefix"] != true
                && !continues_reply
        };
        let mut reply_bytes = 0;
        while let Some(reply) = messages.pop_if(is_reply) {
            reply_bytes += text_bytes(&reply["content"]) + text_bytes(&reply["tool_calls"]);
        }
        Self {
            messages: messages.into(),
            output_tokens: (reply_bytes > 0).then(|| guess_tokens(reply_bytes)),
            later_turns: Vec::new(),
        }
    }
}
