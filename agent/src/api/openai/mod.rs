//! The options and the chunks of chat and completions, which other APIs borrow in part.

mod chunk;
mod fast_path;
mod parts;
mod usage;

use serde_json::Value;
use tokenswarm_common::protocol::{Extension, Target};

pub(super) use chunk::finish;
pub(super) use usage::RawUsage;

use super::codec::Ask;
use super::event::Event;

pub(super) fn decode(data: &str) -> Result<Event<'_>, serde_json::Error> {
    if data == "[DONE]" {
        return Ok(Event::Done);
    }
    match fast_path::parse(data) {
        Some(delta) => Ok(Event::Delta(delta)),
        None => chunk::parse(data, false),
    }
}

pub(super) fn decode_whole(body: &str) -> Result<Event<'_>, serde_json::Error> {
    chunk::parse(body, true)
}

pub(super) fn set_options(fields: &mut Value, target: &Target, ask: Ask) {
    let cap = if target.extensions.contains(&Extension::MaxCompletionTokens) {
        Extension::MaxCompletionTokens.name()
    } else {
        "max_tokens"
    };
    set_options_with_cap(fields, target, ask, cap);
}

pub(super) fn set_model(fields: &mut Value, target: &Target, ask: Ask) {
    if let Some(model) = ask.model.or(target.model.as_deref()) {
        fields["model"] = model.into();
    }
}

/// `cap` is the API's name for the cap on output.
pub(super) fn set_options_with_cap(fields: &mut Value, target: &Target, ask: Ask, cap: &str) {
    let streams = !target.has_whole_replies();
    set_model(fields, target, ask);
    fields["stream"] = streams.into();
    fields[cap] = ask.max_tokens.into();
    for extension in &target.extensions {
        let name = extension.name();
        match extension {
            Extension::IncludeUsage | Extension::ContinuousUsageStats if streams => {
                fields["stream_options"][name] = true.into()
            }
            Extension::TimingsPerToken | Extension::ReturnTokenIds if streams => {
                fields[name] = true.into()
            }
            Extension::IgnoreEos if ask.force_length => fields[name] = true.into(),
            Extension::MinTokens if ask.force_length => fields[name] = ask.max_tokens.into(),
            Extension::CachePrompt if ask.cache_salt.is_some() => fields[name] = false.into(),
            Extension::CacheSalt if let Some(salt) = ask.cache_salt => {
                fields[name] = format!("{salt:016x}").into()
            }
            Extension::Nvext => fields[name]["extra_fields"] = serde_json::json!(["worker_id"]),
            Extension::Store => fields[name] = false.into(),
            Extension::CacheControl if ask.wants_cache => {
                fields[name] = serde_json::json!({"type": "ephemeral"})
            }
            Extension::IncludeUsage
            | Extension::ContinuousUsageStats
            | Extension::TimingsPerToken
            | Extension::ReturnTokenIds
            | Extension::IgnoreEos
            | Extension::MinTokens
            | Extension::CachePrompt
            | Extension::CacheSalt
            | Extension::CacheControl
            | Extension::MaxCompletionTokens
            | Extension::EncodingFormat
            | Extension::Texts => {}
        }
    }
}
