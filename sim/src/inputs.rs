//! Reads the requests that ask for no generated text: batches to embed or rank, and recordings.

use serde_json::{Map, Value};

use crate::dialect::Dialect;
use crate::fault::Fault;
use crate::request::{Refusal, Request, require_model, split};
use crate::settings::Settings;

/// Around an input, and between a query and its document.
const SPECIAL_TOKENS: usize = 2;
/// What a second of audio becomes, and the words that are spoken in it.
const PROMPT_TOKENS_PER_S: f64 = 50.0;
const WORDS_PER_S: f64 = 3.0;
/// Where a WAV file tells its bytes a second, and the length of its header. Any other file is taken
/// for 128 kbit/s.
const WAV_BYTE_RATE: std::ops::Range<usize> = 28..32;
const WAV_HEADER: usize = 44;
const OTHER_BYTE_RATE: u32 = 16_000;

fn tokens(text: &Value) -> usize {
    let mut tokens = Vec::new();
    split(text, &mut tokens);
    tokens.len()
}

pub(crate) fn batch(
    body: &[u8],
    dialect: Dialect,
    settings: &Settings,
) -> Result<Request, Refusal> {
    let mut json: Value =
        serde_json::from_slice(body).map_err(|error| (400, format!("bad JSON: {error}")))?;
    require_model(&json["model"], settings)?;
    let name = match dialect {
        Dialect::Rerank if settings.has(Fault::TeiRerank) => "texts",
        Dialect::Rerank => "documents",
        _ => "input",
    };
    let inputs = match json.as_object_mut().and_then(|fields| fields.remove(name)) {
        Some(Value::Array(inputs)) if !inputs.is_empty() => inputs,
        Some(text @ Value::String(_)) => vec![text],
        _ => return Err((422, format!("missing field `{name}`"))),
    };
    let mut prompt_tokens = 0;
    for input in &inputs {
        let length = tokens(&json["query"]) + tokens(input) + SPECIAL_TOKENS;
        if length > settings.max_context {
            return Err((
                400,
                format!(
                    "an input has {length} tokens, and the limit is {}",
                    settings.max_context
                ),
            ));
        }
        prompt_tokens += if settings.has(Fault::ShortPrompts) {
            length.min(128)
        } else {
            length
        };
    }
    if prompt_tokens >= settings.kv_blocks() * settings.block_size {
        return Err((
            413,
            format!("a batch of {prompt_tokens} tokens is too large"),
        ));
    }
    Ok(Request {
        dialect,
        prompt_tokens,
        inputs: inputs.len(),
        max_tokens: 1,
        fields: json.as_object().cloned().unwrap_or_default(),
        ..Request::default()
    })
}

pub(crate) fn recording(body: &[u8], settings: &Settings) -> Result<Request, Refusal> {
    let mut fields = Map::new();
    let mut audio_s = None;
    for (head, content) in form_parts(body) {
        let name = head
            .split_once(" name=\"")
            .and_then(|(_, rest)| rest.split('"').next())
            .unwrap_or_default();
        if name == "file" && head.contains("filename=\"") {
            audio_s = Some(length_s(content));
        } else {
            fields.insert(name.into(), String::from_utf8_lossy(content).into());
        }
    }
    let audio_s = audio_s.ok_or((400, "the form has no file with a name".into()))?;
    require_model(fields.get("model").unwrap_or(&Value::Null), settings)?;
    let is_on = |name| fields.get(name).is_some_and(|value| value == "true");
    Ok(Request {
        dialect: Dialect::Transcription,
        streams: is_on("stream") && !settings.has(Fault::WholeTranscripts),
        final_usage: is_on("stream_include_usage"),
        prompt_tokens: ((audio_s * PROMPT_TOKENS_PER_S) as usize)
            .clamp(1, settings.kv_capacity / 2),
        max_tokens: ((audio_s * WORDS_PER_S).ceil() as usize).clamp(1, settings.kv_capacity / 4),
        audio_s,
        fields,
        ..Request::default()
    })
}

fn length_s(file: &[u8]) -> f64 {
    match file
        .get(WAV_BYTE_RATE)
        .and_then(|rate| rate.try_into().ok())
        .map(u32::from_le_bytes)
    {
        Some(rate @ 1..) if file.starts_with(b"RIFF") => {
            file.len().saturating_sub(WAV_HEADER) as f64 / f64::from(rate)
        }
        _ => file.len() as f64 / f64::from(OTHER_BYTE_RATE),
    }
}

/// Each part's headers and content. The body's first line is the boundary.
fn form_parts(body: &[u8]) -> Vec<(String, &[u8])> {
    let find = |within: &[u8], wanted: &[u8]| memchr::memmem::find(within, wanted);
    let Some(line_end) = find(body, b"\r\n") else {
        return Vec::new();
    };
    let boundary = [b"\r\n", &body[..line_end]].concat();
    let mut rest = &body[line_end..];
    let mut parts = Vec::new();
    while let Some(end) = find(rest, &boundary)
        && let Some(head_end) = find(&rest[..end], b"\r\n\r\n")
    {
        parts.push((
            String::from_utf8_lossy(&rest[..head_end]).into_owned(),
            &rest[head_end + 4..end],
        ));
        rest = &rest[end + boundary.len()..];
    }
    parts
}
