//! NVIDIA Dynamo: its front end, and workers that show no engine's metrics.

use serde_json::Value;
use tokenswarm_common::protocol::Extension::{
    ContinuousUsageStats, IgnoreEos, IncludeUsage, MinTokens, Nvext,
};
use tokenswarm_common::protocol::{Capacity, Extension, ServerInfo};
use tokenswarm_common::tally::Reading;

use super::interface::Engine;
use super::prometheus::{Page, Sample};
use crate::client::Probe;

const CONTEXT: &str = "dynamo_frontend_model_context_length";

pub(super) struct Dynamo;

async fn front_end(probe: &Probe) -> Page {
    let answer = probe.page("/metrics").await;
    answer
        .map(|answer| Page::parse(&String::from_utf8_lossy(&answer.body)))
        .unwrap_or_default()
}

/// On a worker's page, the requests that it holds.
pub(super) fn generating(page: &Page) -> Option<&Sample> {
    page.series("dynamo_component_inflight_requests")
        .find(|sample| sample.label("dynamo_endpoint") == Some("generate"))
}

#[tonic::async_trait]
impl Engine for Dynamo {
    fn name(&self) -> &'static str {
        "dynamo"
    }

    async fn is_behind(&self, probe: &Probe) -> bool {
        front_end(probe).await.sum(CONTEXT).is_some()
    }

    fn extensions(&self) -> &'static [Extension] {
        &[
            IncludeUsage,
            ContinuousUsageStats,
            IgnoreEos,
            MinTokens,
            Nvext,
        ]
    }

    /// Its limits are one worker's.
    async fn describe(&self, probe: &Probe, _: &Value, server: &mut ServerInfo) {
        let page = front_end(probe).await.of_model(&server.model);
        let count = |name| {
            page.mean(name)
                .map(|value| value as u32)
                .filter(|count| *count > 0)
        };
        server.max_context_tokens = count(CONTEXT).or(server.max_context_tokens);
        server.cache_block_tokens = count("dynamo_frontend_model_kv_cache_block_size");
        // Without its list, one worker's limits would pass for those of all.
        if self.worker_list(probe).await.is_some() {
            server.running_limit = count("dynamo_frontend_model_max_num_seqs");
            let blocks = count("dynamo_frontend_model_total_kv_blocks");
            server.capacity =
                blocks
                    .zip(server.cache_block_tokens)
                    .map(|(blocks, size)| Capacity {
                        tokens: u64::from(blocks) * u64::from(size),
                        source: "Dynamo's total_kv_blocks x block size".into(),
                        is_upper_bound: false,
                    });
        }
    }

    fn is_router(&self) -> bool {
        true
    }

    /// The list doesn't say which model a worker serves.
    async fn worker_list(&self, probe: &Probe) -> Option<&'static str> {
        (front_end(probe).await.series(CONTEXT).count() == 1).then_some("/health")
    }

    fn read(&self, page: &Page) -> Option<Reading> {
        if page.sum(CONTEXT).is_none() {
            return Some(Reading {
                running: Some(generating(page)?.value),
                ..Reading::default()
            });
        }
        let count = |name| page.sum(name).unwrap_or(0.0);
        let stages = page.series("dynamo_frontend_stage_requests");
        let in_prefill = stages.filter(|sample| sample.label("phase") == Some("prefill"));
        // It calls a request queued until its first token, wherever it is.
        let streaming =
            count("dynamo_frontend_inflight_requests") - count("dynamo_frontend_queued_requests");
        Some(Reading {
            running: Some(streaming.max(0.0)),
            in_prefill: in_prefill
                .map(|sample| sample.value)
                .reduce(|sum, value| sum + value),
            output_tokens: Some(count("dynamo_frontend_output_tokens_total")),
            ..Reading::default()
        })
    }
}
