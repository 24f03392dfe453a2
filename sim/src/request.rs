//! Reads a completion request, and tokenizes its prompt.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

use crate::cache::block_names;
use crate::fault::{Fault, SPARED_TOKENS};
use crate::settings::Settings;

const STANDARD_FIELDS: [&str; 9] = [
    "model",
    "messages",
    "prompt",
    "stream",
    "stream_options",
    "max_tokens",
    "temperature",
    "top_p",
    "seed",
];

/// As in OpenAI's completions.
const USUAL_MAX_TOKENS: usize = 16;

/// A status and a message.
pub(crate) type Refusal = (u16, String);

pub(crate) struct Request {
    pub(crate) is_chat: bool,
    pub(crate) prompt_tokens: usize,
    pub(crate) prompt_hash: u64,
    /// Of the whole body.
    pub(crate) hash: u64,
    /// An error to send inside a 200, in place of a reply.
    pub(crate) late_refusal: Option<String>,
    pub(crate) quoted_hash: Option<u64>,
    pub(crate) blocks: Vec<u64>,
    pub(crate) max_tokens: usize,
    pub(crate) reasoning: usize,
    pub(crate) final_usage: bool,
    pub(crate) continuous_usage: bool,
    pub(crate) token_ids: bool,
    pub(crate) fields: Map<String, Value>,
}

impl Request {
    pub(crate) fn read(body: &[u8], settings: &Settings) -> Result<Self, Refusal> {
        let json: Value =
            serde_json::from_slice(body).map_err(|error| (400, format!("bad JSON: {error}")))?;
        let mut fields = json.as_object().cloned().unwrap_or_default();
        let options = &json["stream_options"];
        let is_served = |name: &String| json["model"] == *name;
        let has_model = settings.has(Fault::CloudRoute)
            || is_served(&settings.model)
            || settings.adapters.iter().any(is_served);
        if !has_model {
            return Err((404, format!("no model named {}", json["model"])));
        }
        if json["stream"] != true {
            return Err((400, "the simulator only streams".into()));
        }
        if settings.has(Fault::Strict)
            && let Some(name) = unknown_field(&json)
        {
            return Err((400, format!("unknown field: {name}")));
        }

        let is_empty_reply = |message: &Value| {
            message["role"] == "assistant"
                && message["content"]
                    .as_str()
                    .is_none_or(|text| text.trim().is_empty())
        };
        if settings.has(Fault::NoEmptyTurns)
            && json["messages"]
                .as_array()
                .into_iter()
                .flatten()
                .any(is_empty_reply)
        {
            return Err((400, "an assistant's message must have content".into()));
        }
        let late_refusal = unknown_field(&json)
            .filter(|_| settings.has(Fault::StrictInStream))
            .map(|name| format!("unknown field: {name}"));

        let mut tokens = tokenize(&json);
        if settings.has(Fault::ShortPrompts) && tokens.len() > 128 {
            tokens.truncate(tokens.len() * 64 / 100);
        }
        let limit = settings
            .max_context
            .min(settings.kv_blocks() * settings.block_size);
        if tokens.is_empty() || tokens.len() >= limit {
            return Err((
                400,
                format!(
                    "the prompt has {} tokens, and the limit is {limit}",
                    tokens.len()
                ),
            ));
        }
        let cap = json["max_tokens"]
            .as_u64()
            .or(json["max_completion_tokens"].as_u64());
        let mut asked = cap.map_or(USUAL_MAX_TOKENS, |cap| cap as usize);
        if settings.has(Fault::LeastOutput) && asked < SPARED_TOKENS {
            return Err((400, format!("max_tokens must be at least {SPARED_TOKENS}")));
        }
        if settings.has(Fault::ReasoningApart) {
            asked += settings.reasoning;
        }
        if settings.has(Fault::ShortOutput) && asked > SPARED_TOKENS {
            asked /= 2;
        }
        let salt = if settings.has(Fault::NoCache) {
            fastrand::u64(..).to_string()
        } else {
            json["cache_salt"].to_string()
        };
        let may_think = json["chat_template_kwargs"]["enable_thinking"] != false
            || settings.has(Fault::ThinkAnyway);
        let final_usage = options["include_usage"] == true && !settings.has(Fault::NoUsage);
        let quoted = json["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .rfind(|message| message["role"] == "assistant");
        let mut hasher = DefaultHasher::new();
        tokens.hash(&mut hasher);
        fields.retain(|name, _| name != "messages" && name != "prompt");
        Ok(Self {
            is_chat: json["messages"].is_array(),
            prompt_tokens: tokens.len(),
            prompt_hash: hasher.finish(),
            hash: crate::record::hash(0, &String::from_utf8_lossy(body)),
            late_refusal,
            quoted_hash: quoted
                .and_then(|message| message["content"].as_str())
                .map(|text| crate::record::hash(0, text)),
            blocks: block_names(&tokens, &salt, settings.block_size),
            max_tokens: asked.clamp(1, limit - tokens.len()),
            reasoning: if may_think { settings.reasoning } else { 0 },
            final_usage,
            continuous_usage: final_usage
                && options["continuous_usage_stats"] == true
                && !settings.has(Fault::UsageAtEnd),
            token_ids: json["return_token_ids"] == true,
            fields,
        })
    }
}

/// One that OpenAI's API lacks.
fn unknown_field(request: &Value) -> Option<&String> {
    let objects = [request, &request["stream_options"]];
    let mut names = objects
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys);
    names.find(|name| !STANDARD_FIELDS.contains(&name.as_str()) && *name != "include_usage")
}

/// A token for each mark and for each eight letters of a word, inside a small chat template.
pub(crate) fn tokenize(request: &Value) -> Vec<&str> {
    let mut tokens = Vec::new();
    split(&request["prompt"], &mut tokens);
    if let Some(messages) = request["messages"].as_array() {
        for message in messages {
            tokens.extend([
                "<start>",
                message["role"].as_str().unwrap_or_default(),
                "\n",
            ]);
            split(&message["content"], &mut tokens);
            tokens.extend(["<end>", "\n"]);
        }
        tokens.extend(["<start>", "assistant", "\n"]);
    }
    tokens
}

fn split<'a>(text: &'a Value, tokens: &mut Vec<&'a str>) {
    for part in text.as_array().into_iter().flatten() {
        split(&part["text"], tokens);
    }
    for mut word in text.as_str().unwrap_or_default().split_ascii_whitespace() {
        while !word.is_empty() {
            let letters = word
                .bytes()
                .take(8)
                .take_while(u8::is_ascii_alphanumeric)
                .count();
            let (token, rest) = word.split_at(word.ceil_char_boundary(letters.max(1)));
            tokens.push(token);
            word = rest;
        }
    }
}
