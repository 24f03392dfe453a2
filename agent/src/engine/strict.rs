//! Servers that may refuse a field they don't know. The pilot request finds out which they take.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::Extension::{
    ContinuousUsageStats, IgnoreEos, IncludeUsage, MinTokens,
};
use tokenswarm_common::protocol::{Extension, ServerInfo};

use super::facts::text;
use super::interface::Engine;
use super::prometheus::Page;
use crate::client::Probe;

const WORTH_TRYING: &[Extension] = &[IncludeUsage, ContinuousUsageStats, IgnoreEos, MinTokens];

/// `trtllm-serve`.
pub(super) struct TensorRtLlm;

#[tonic::async_trait]
impl Engine for TensorRtLlm {
    fn name(&self) -> &'static str {
        "tensorrt-llm"
    }

    fn owner(&self) -> Option<&'static str> {
        Some("tensorrt_llm")
    }

    fn extensions(&self) -> &'static [Extension] {
        WORTH_TRYING
    }

    async fn describe(&self, probe: &Probe, _: &Value, server: &mut ServerInfo) {
        server.version = probe
            .get("/version")
            .await
            .and_then(|json| text(&json["version"]));
    }

    /// Its `/metrics` is a queue of JSON, which reading would drain. The gauges here are of no use
    /// either, so there is no `read`: they move only when a request ends, and count a request
    /// that waits for KV cache as running.
    fn metrics_path(&self, _model: &str) -> String {
        "/prometheus/metrics".into()
    }
}

/// NVIDIA Dynamo's front end. The engines' metrics are on its workers, which `--metrics-url` names.
pub(super) struct Dynamo;

async fn front_end(probe: &Probe) -> Page {
    let answer = probe.page("/metrics").await;
    answer
        .map(|answer| Page::parse(&String::from_utf8_lossy(&answer.body)))
        .unwrap_or_default()
}

const DYNAMO_CONTEXT: &str = "dynamo_frontend_model_context_length";

#[tonic::async_trait]
impl Engine for Dynamo {
    fn name(&self) -> &'static str {
        "dynamo"
    }

    async fn is_behind(&self, probe: &Probe) -> bool {
        front_end(probe).await.sum(DYNAMO_CONTEXT).is_some()
    }

    fn extensions(&self) -> &'static [Extension] {
        WORTH_TRYING
    }

    async fn describe(&self, probe: &Probe, _: &Value, server: &mut ServerInfo) {
        let page = front_end(probe).await;
        let ours = page
            .series(DYNAMO_CONTEXT)
            .find(|sample| sample.label("model") == Some(&server.model));
        server.max_context_tokens = ours
            .map(|sample| sample.value as u32)
            .filter(|limit| *limit > 0)
            .or(server.max_context_tokens);
    }
}

/// Any other OpenAI-style server or gateway, hosted ones included.
pub(super) struct Other;

impl Engine for Other {
    fn name(&self) -> &'static str {
        "openai"
    }

    fn extensions(&self) -> &'static [Extension] {
        WORTH_TRYING
    }

    /// It may take the field and ignore it.
    fn forces_length(&self, _: Api) -> bool {
        false
    }
}
