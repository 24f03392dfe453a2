//! What the engines' routes for counting tokens have in common.

use serde_json::{Map, Value};

use super::facts::count;
use crate::api;
use crate::client::Probe;

/// A prompt as the measured route takes it, with those of the user's fields that change the chat
/// template.
pub(super) fn prompt_fields(probe: &Probe, prompt: &str) -> Value {
    let target = &probe.target;
    let mut fields =
        api::codec(target.api).row_fields(Map::from_iter([("prompt".into(), prompt.into())]));
    fields.insert("model".into(), probe.model().into());
    if target.api.takes_messages() {
        for (name, value) in &target.extra_body {
            if name.starts_with("chat_template") || name == "tools" {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
    fields.into()
}

/// The `/tokenize` that vLLM and SGLang share.
pub(super) async fn tokenize(probe: &Probe, prompt: &str) -> Option<u32> {
    let answer = probe
        .post("/tokenize", &prompt_fields(probe, prompt))
        .await?;
    count(&answer["count"])
}
