//! ShareGPT's conversations.

use serde_json::{Map, Value, json};

use crate::record::{Record, guess_tokens};

struct Turn<'a> {
    role: String,
    text: &'a str,
}

impl<'a> Turn<'a> {
    fn of(turn: &'a Value) -> Self {
        Self {
            role: field(turn, ["from", "role"])
                .unwrap_or_default()
                .to_lowercase(),
            text: field(turn, ["value", "content"]).unwrap_or_default(),
        }
    }

    fn is_users(&self) -> bool {
        matches!(self.role.as_str(), "human" | "user")
    }
}

fn field<'a>(turn: &'a Value, names: [&str; 2]) -> Option<&'a str> {
    let is_it = |key: &str| names.iter().any(|name| key.eq_ignore_ascii_case(name));
    let (_, value) = turn.as_object()?.iter().find(|(key, _)| is_it(key))?;
    value.as_str()
}

/// The user's first message, after any system prompt. The reply to it gives the length of the
/// output.
pub(super) fn record(turns: &[Value]) -> Record {
    let turns: Vec<_> = turns.iter().map(Turn::of).collect();
    let Some(first) = turns.iter().position(Turn::is_users) else {
        return Record::default();
    };
    let mut messages = Vec::new();
    for turn in &turns[..first] {
        if turn.role == "system" {
            messages.push(json!({"role": "system", "content": turn.text}));
        }
    }
    messages.push(json!({"role": "user", "content": turns[first].text}));
    let reply = turns.get(first + 1).filter(|turn| !turn.is_users());
    Record {
        output_tokens: reply.map(|reply| guess_tokens(reply.text.len())),
        ..Record::of_fields(Map::from_iter([("messages".into(), messages.into())]))
    }
}
