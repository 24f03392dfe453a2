//! What differs between inference servers. To add one, write its file and list it in [`ALL`].

mod llama_cpp;
mod ollama;
mod sglang;
mod strict;
#[cfg(test)]
mod tests;
mod vllm;

use serde_json::{Value, json};
use tokenswarm_proto::v1::{Extension, Reading, Server};

use crate::client::Probe;
use crate::prometheus::Page;
use crate::prompt::body;

pub(crate) const ALL: [&dyn Engine; 7] = [
    &vllm::Vllm,
    &sglang::Sglang,
    &llama_cpp::LlamaCpp,
    &ollama::Ollama,
    &strict::TensorRtLlm,
    &strict::Dynamo,
    &strict::Other,
];

/// One kind of server. Whatever it can't tell stays unknown.
#[tonic::async_trait]
pub(crate) trait Engine: Sync {
    /// As in `--engine` and in results.
    fn name(&self) -> &'static str;

    /// Its `owned_by` in `/v1/models`.
    fn owner(&self) -> Option<&'static str> {
        None
    }

    /// Recognizes a server whose `owned_by` doesn't tell.
    async fn is_behind(&self, _probe: &Probe) -> bool {
        false
    }

    /// The fields to try. Any that the server refuses are dropped.
    fn extensions(&self) -> &'static [Extension];

    /// It is known to honour `ignore_eos`.
    fn forces_length(&self) -> bool {
        true
    }

    /// A connection outlasts a stream.
    fn keeps_connections(&self) -> bool {
        true
    }

    /// Fills in what its own routes and the model's entry tell.
    async fn describe(&self, _probe: &Probe, _model: &Value, _server: &mut Server) {}

    /// The tokens of a request with this prompt, template included.
    async fn count_tokens(&self, _probe: &Probe, _prompt: &str) -> Option<u32> {
        None
    }

    fn metrics_path(&self) -> &'static str {
        "/metrics"
    }

    /// None unless the page is this engine's.
    fn read(&self, _page: &Page) -> Option<Reading> {
        None
    }

    /// Fills in what its metrics tell of its set-up.
    fn learn(&self, _page: &Page, _server: &mut Server) {}
}

/// An unknown name is any OpenAI-style server.
pub(crate) fn named(name: &str) -> &'static dyn Engine {
    ALL.into_iter()
        .find(|engine| engine.name() == name)
        .unwrap_or(&strict::Other)
}

/// A positive whole number.
pub(crate) fn count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?)
        .ok()
        .filter(|count| *count > 0)
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

fn fact(server: &mut Server, name: &str, value: Option<String>) {
    server
        .facts
        .extend(value.map(|value| (name.to_owned(), value)));
}

/// A prompt as the completion routes take it, with those of the user's fields that change the template.
fn prompt_fields(probe: &Probe, prompt: &str) -> Value {
    if probe.target.completions {
        return json!({"model": probe.target.model, "prompt": prompt});
    }
    let mut fields =
        json!({"model": probe.target.model, "messages": [{"role": "user", "content": prompt}]});
    let shapes_prompt = |name: &str| name.starts_with("chat_template") || name == "tools";
    body::extra_fields(&probe.target)
        .into_iter()
        .filter(|(name, _)| shapes_prompt(name))
        .for_each(|(name, value)| fields[name] = value);
    fields
}

/// The `/tokenize` that vLLM and SGLang share.
async fn tokenize(probe: &Probe, prompt: &str) -> Option<u32> {
    count(
        &probe
            .post("/tokenize", &prompt_fields(probe, prompt))
            .await?["count"],
    )
}
