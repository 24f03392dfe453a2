//! What the engines' routes for counting tokens have in common.

use serde_json::{Map, Value};
use tokenswarm_common::api::Api;

use super::facts::count;
use crate::api;
use crate::client::Probe;

/// A prompt as messages or as a text, with those of the user's fields that change the chat
/// template.
pub(super) fn prompt_fields(probe: &Probe, prompt: &str) -> Value {
    let target = &probe.target;
    // The routes that count know only these two forms.
    let form = if target.api.takes_messages() {
        Api::Chat
    } else {
        Api::Completions
    };
    let mut fields =
        api::codec(form).row_fields(Map::from_iter([("prompt".into(), prompt.into())]));
    fields.insert("model".into(), probe.model().into());
    if target.api.takes_messages() {
        for (name, value) in &target.extra_body {
            if name.starts_with("chat_template") || name == "tools" {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
    let mut fields = Value::from(fields);
    if let Some(switch) = target
        .thinking_switch()
        .filter(|switch| switch["chat_template_kwargs"].is_object())
    {
        json_patch::merge(&mut fields, &switch);
    }
    fields
}

/// The `/tokenize` that vLLM and SGLang share.
pub(super) async fn tokenize(probe: &Probe, prompt: &str) -> Option<u32> {
    // It would count a document without its query.
    if probe.target.api == Api::Rerank {
        return None;
    }
    let answer = probe
        .post("/tokenize", &prompt_fields(probe, prompt))
        .await?;
    count(&answer["count"])
}
