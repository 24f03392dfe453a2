//! Servers that may refuse a field they don't know. The pilot request finds out which they take.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::Extension::{
    ContinuousUsageStats, IgnoreEos, IncludeUsage, MinTokens,
};
use tokenswarm_common::protocol::{Extension, ServerInfo};
use tokenswarm_common::tally::Reading;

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

    /// NIM's.
    fn other_metrics_path(&self) -> Option<&'static str> {
        Some("/v1/metrics")
    }

    /// LMDeploy's names.
    fn read(&self, page: &Page) -> Option<Reading> {
        Some(Reading {
            running: Some(page.sum("lmdeploy_num_requests_running")?),
            waiting: page.sum("lmdeploy_num_requests_waiting"),
            kv_usage: page.mean("lmdeploy_gpu_cache_usage_perc"),
            prompt_tokens: page.sum("lmdeploy_prompt_tokens_total"),
            output_tokens: page.sum("lmdeploy_generation_tokens_total"),
            ..Reading::default()
        })
    }
}
