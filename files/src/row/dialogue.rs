//! Rows that hold a dialogue: ShareGPT's, a list of messages, or a list of the user's turns.

use serde_json::{Value, json};

use crate::column::Turns;
use crate::media::{self, Kind};
use crate::name::plain;
use crate::record::{LaterTurn, guess_tokens, text_bytes};

/// As many as a mix's conversation may have.
const MOST_TURNS: usize = 1000;
/// A day.
const LONGEST_DELAY_MS: f64 = 86_400_000.0;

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
    /// As it is written, if it has more than text.
    with_media: Option<Value>,
    /// AIPerf's own, for the reply and for the pause before the turn.
    output_tokens: Option<u32>,
    delay_ms: f64,
}

impl Turn {
    /// A string, or an object without a role, is the user's.
    fn of(turn: &Value) -> Result<Self, String> {
        let role = field(turn, &["from", "role"]).as_str().unwrap_or("user");
        let content = if turn.is_string() {
            turn
        } else {
            field(turn, &["value", "content", "text", "texts"])
        };
        let text = match content {
            Value::Array(parts) => parts
                .iter()
                .flat_map(|part| {
                    part["contents"]
                        .as_array()
                        .or(part["content"].as_array())
                        .map_or(std::slice::from_ref(part), Vec::as_slice)
                })
                // A tool's result in Messages has its text as its content.
                .filter_map(|part| {
                    [part, &part["text"], &part["content"]]
                        .into_iter()
                        .find_map(Value::as_str)
                })
                .collect::<Vec<_>>()
                .join("\n"),
            text => text.as_str().unwrap_or_default().into(),
        };
        let is_media = |(key, value): &(&String, &Value)| {
            media::Column::named(&plain(key)).is_some() && text_bytes(value) > 0
        };
        if let Some((key, _)) = turn.as_object().into_iter().flatten().find(is_media) {
            return Err(format!(
                "a turn's {key} can't be sent. Put it in a column of the row, or in the turn's content"
            ));
        }
        let mut parts = content.as_array().into_iter().flatten();
        Ok(Self {
            role: role.trim().to_lowercase(),
            bytes: text.len().max(text_bytes(content)) + bytes_beside_text(turn),
            text,
            with_media: parts
                .any(|part| Kind::of_part(part).is_some())
                .then(|| content.clone()),
            output_tokens: turn["output_length"]
                .as_f64()
                .and_then(crate::number::whole),
            delay_ms: turn["delay"]
                .as_f64()
                .unwrap_or(0.0)
                .clamp(0.0, LONGEST_DELAY_MS),
        })
    }

    fn is_users(&self) -> bool {
        matches!(self.role.as_str(), "human" | "user")
    }

    fn is_a_tools(&self) -> bool {
        matches!(
            self.role.as_str(),
            "tool" | "observation" | "function" | "ipython"
        )
    }

    fn is_the_models(&self) -> bool {
        !self.is_users()
            && !self.is_a_tools()
            && !matches!(self.role.as_str(), "system" | "developer")
    }
}

/// What else the model wrote in a reply.
fn bytes_beside_text(reply: &Value) -> usize {
    let thinking =
        ["reasoning_content", "reasoning", "thinking"].map(|name| text_bytes(&reply[name]));
    text_bytes(&reply["tool_calls"])
        + text_bytes(&reply["function_call"])
        + thinking.into_iter().max().unwrap_or(0)
}

/// Some data sets define the tools inside a turn.
pub(super) fn tools_in(turns: &[Value]) -> Value {
    let of_turn = |turn: &Value| field(turn, &["tools", "functions"]).clone();
    turns.iter().map(of_turn).collect()
}

fn field<'a>(turn: &'a Value, names: &[&str]) -> &'a Value {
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

/// VisionArena has each message in a list of its own.
pub(super) fn flattened(list: &[Value]) -> Vec<Value> {
    let messages = |item: &Value| match item {
        Value::Array(messages) => messages.clone(),
        message => vec![message.clone()],
    };
    list.iter().flat_map(messages).collect()
}

impl Dialogue {
    /// The user's first message, after any system prompt, and with `Turns::All` the later ones. The
    /// reply to each gives the length of its output.
    pub(super) fn of_turns(written: &[Value], wanted: Turns) -> Result<Self, String> {
        let mut turns: Vec<_> = written.iter().map(Turn::of).collect::<Result<_, _>>()?;
        // The results of parallel calls go back in one request.
        turns.dedup_by(|next, turn| {
            let are_parallel = turn.is_a_tools() && next.is_a_tools();
            if are_parallel {
                turn.text += &format!("\n{}", next.text);
            }
            are_parallel
        });
        let Some(first) = turns.iter().position(Turn::is_users) else {
            return Ok(Self::default());
        };
        let mut messages = Vec::new();
        for turn in &turns[..first] {
            if matches!(turn.role.as_str(), "system" | "developer") {
                messages.push(json!({"role": "system", "content": turn.text}));
            } else if !messages.is_empty() {
                // Without a system prompt before it, a reply is what is left of a dialogue that was cut.
                messages.push(json!({"role": "assistant", "content": turn.text}));
            }
        }
        let content = turns[first]
            .with_media
            .clone()
            .unwrap_or(turns[first].text.as_str().into());
        messages.push(json!({"role": "user", "content": content}));
        let reply_to = |place: usize| {
            let reply = turns[place + 1..]
                .iter()
                .take_while(|turn| turn.is_the_models());
            let bytes = reply.map(|part| part.bytes).reduce(usize::saturating_add);
            turns[place].output_tokens.or(bytes.map(guess_tokens))
        };
        let mut later_turns = Vec::new();
        if wanted == Turns::All {
            for (place, turn) in turns.iter().enumerate().skip(first + 1) {
                if turn.is_users() && turn.with_media.is_some() {
                    return Err("only a conversation's first turn can have images or other media. --turns first sends that one".into());
                }
                // A tool's result makes the model go on, as a user's message does.
                if (turn.is_users() || turn.is_a_tools())
                    && !turn.text.trim().is_empty()
                    && later_turns.len() + 1 < MOST_TURNS
                {
                    later_turns.push(LaterTurn {
                        text: turn.text.clone(),
                        output_tokens: reply_to(place),
                        think_ns: (turn.delay_ms * 1e6) as u64,
                    });
                }
            }
        }

        Ok(Self {
            messages: messages.into(),
            output_tokens: reply_to(first),
            later_turns,
        })
    }

    /// One request of all the messages. A reply at their end, as in a fine-tuning file, gives the
    /// length of the output, unless the model is to go on with it.
    pub(super) fn of_messages(mut messages: Vec<Value>, continues_reply: bool) -> Self {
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
            reply_bytes += text_bytes(&reply["content"]) + bytes_beside_text(&reply);
        }
        Self {
            messages: messages.into(),
            output_tokens: (reply_bytes > 0).then(|| guess_tokens(reply_bytes)),
            later_turns: Vec::new(),
        }
    }
}
