//! The JSON of a completion request, around its prompt.

use serde_json::{Map, Value, json};
use tokenswarm_proto::v1::{Extension, Target};

/// What a request asks for, besides its prompt.
#[derive(Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) max_tokens: u32,
    pub(crate) force_length: bool,
    /// Keeps the server from using its prefix cache, even for the chat template.
    pub(crate) cache_salt: Option<u64>,
}

/// The route, under the API's root.
pub(crate) fn route(target: &Target) -> &'static str {
    if target.completions {
        "/completions"
    } else {
        "/chat/completions"
    }
}

/// The user's own fields.
pub(crate) fn extra_fields(target: &Target) -> Map<String, Value> {
    serde_json::from_str(&target.extra_body).unwrap_or_default()
}

/// The text before and after the prompt.
pub(crate) fn around(target: &Target, ask: Ask) -> (String, &'static str) {
    let mut before = fields(target, ask, Map::new()).to_string();
    before.pop();
    if target.completions {
        (before + r#","prompt":""#, r#""}"#)
    } else {
        (
            before + r#","messages":[{"role":"user","content":""#,
            r#""}]}"#,
        )
    }
}

/// What closes a user's message and opens the reply, and the reverse.
pub(crate) fn joints(target: &Target) -> [&'static str; 2] {
    if target.completions {
        ["", ""]
    } else {
        [
            r#""},{"role":"assistant","content":""#,
            r#""},{"role":"user","content":""#,
        ]
    }
}

/// The whole body for a row of a data set.
pub(crate) fn of_row(target: &Target, ask: Ask, row: &str) -> String {
    let mut own: Map<_, _> = serde_json::from_str(row).unwrap_or_default();
    if !target.completions
        && let Some(prompt) = own.remove("prompt")
    {
        own.insert(
            "messages".into(),
            json!([{"role": "user", "content": prompt}]),
        );
    }
    fields(target, ask, own).to_string()
}

/// A row's own fields, then ours, then the user's.
fn fields(target: &Target, ask: Ask, own: Map<String, Value>) -> Value {
    let mut fields = Value::from(own);
    json_patch::merge(
        &mut fields,
        &json!({"model": target.model, "stream": true, "max_tokens": ask.max_tokens}),
    );
    for extension in target.extensions() {
        match extension {
            Extension::IncludeUsage => fields["stream_options"]["include_usage"] = true.into(),
            Extension::ContinuousUsageStats => {
                fields["stream_options"]["continuous_usage_stats"] = true.into()
            }
            Extension::TimingsPerToken | Extension::ReturnTokenIds => {
                fields[extension.name()] = true.into()
            }
            Extension::IgnoreEos if ask.force_length => fields["ignore_eos"] = true.into(),
            Extension::MinTokens if ask.force_length => {
                fields["min_tokens"] = ask.max_tokens.into()
            }
            Extension::CachePrompt if ask.cache_salt.is_some() => {
                fields["cache_prompt"] = false.into()
            }
            Extension::CacheSalt if let Some(salt) = ask.cache_salt => {
                fields["cache_salt"] = format!("{salt:016x}").into()
            }
            Extension::MaxCompletionTokens => {
                fields["max_completion_tokens"] = fields
                    .as_object_mut()
                    .and_then(|all| all.remove("max_tokens"))
                    .into();
            }
            _ => {}
        }
    }
    let (patch, written): (Map<_, _>, Map<_, _>) = extra_fields(target)
        .into_iter()
        .partition(|(name, value)| value.is_null() || fields[name].is_object());
    json_patch::merge(&mut fields, &patch.into());
    for (name, value) in written {
        fields[name] = value;
    }
    fields
}
