//! What chat and completions have in common: their options and their chunks.

mod chunk;
mod fast_path;
mod parts;
mod usage;

use serde_json::Value;
use tokenswarm_common::protocol::{Extension, Target};

use super::codec::Ask;
use super::event::Event;

pub(super) fn decode(data: &str) -> Result<Event<'_>, serde_json::Error> {
    if data == "[DONE]" {
        return Ok(Event::Done);
    }
    match fast_path::parse(data) {
        Some(delta) => Ok(Event::Delta(delta)),
        None => chunk::parse(data),
    }
}

pub(super) fn set_options(fields: &mut Value, target: &Target, ask: Ask) {
    let cap = if target.extensions.contains(&Extension::MaxCompletionTokens) {
        Extension::MaxCompletionTokens.name()
    } else {
        "max_tokens"
    };
    if let Some(model) = ask.model.or(target.model.as_deref()) {
        fields["model"] = model.into();
    }
    fields["stream"] = true.into();
    fields[cap] = ask.max_tokens.into();

    for extension in &target.extensions {
        let name = extension.name();
        match extension {
            Extension::IncludeUsage | Extension::ContinuousUsageStats => {
                fields["stream_options"][name] = true.into()
            }
            Extension::TimingsPerToken | Extension::ReturnTokenIds => fields[name] = true.into(),
            Extension::IgnoreEos if ask.force_length => fields[name] = true.into(),
            Extension::MinTokens if ask.force_length => fields[name] = ask.max_tokens.into(),
            Extension::CachePrompt if ask.cache_salt.is_some() => fields[name] = false.into(),
            Extension::CacheSalt if let Some(salt) = ask.cache_salt => {
                fields[name] = format!("{salt:016x}").into()
            }
            Extension::IgnoreEos
            | Extension::MinTokens
            | Extension::CachePrompt
            | Extension::CacheSalt
            | Extension::MaxCompletionTokens => {}
        }
    }
}
