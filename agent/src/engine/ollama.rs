//! Ollama. It has no metrics or tokenizer route, can't force a length, and cuts a long prompt
//! without a word.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::{Extension, ServerInfo};

use super::facts::{count, fact, text};
use super::interface::Engine;
use crate::client::Probe;

pub(super) struct Ollama;

async fn version(probe: &Probe) -> Option<String> {
    text(&probe.get("/api/version").await?["version"])
}

#[tonic::async_trait]
impl Engine for Ollama {
    fn name(&self) -> &'static str {
        "ollama"
    }

    async fn is_behind(&self, probe: &Probe) -> bool {
        version(probe).await.is_some()
    }

    fn extensions(&self) -> &'static [Extension] {
        &[Extension::IncludeUsage]
    }

    fn forces_length(&self, _: Api) -> bool {
        false
    }

    /// The served context shows only once the model is loaded.
    async fn describe(&self, probe: &Probe, _: &Value, server: &mut ServerInfo) {
        server.version = version(probe).await;
        let loaded = probe.get("/api/ps").await.unwrap_or_default();
        if let Some(model) = loaded["models"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|model| model["name"] == server.model)
        {
            server.max_context_tokens = count(&model["context_length"]);
            fact(
                server,
                "quantization",
                text(&model["details"]["quantization_level"]),
            );
        }
    }
}
