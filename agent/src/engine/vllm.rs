//! vLLM, with the metrics' older spellings too.

use std::collections::BTreeMap;

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::Extension::{
    CacheSalt, ContinuousUsageStats, IgnoreEos, IncludeUsage, MinTokens,
};
use tokenswarm_common::protocol::{Capacity, Extension, ServerInfo};
use tokenswarm_common::tally::Reading;

use super::facts::{count, fact, flag, flags, parallelism, text};
use super::interface::Engine;
use super::prometheus::Page;
use crate::client::Probe;

/// A cache whose stated size differs from that of its blocks by this share has layers of several
/// kinds.
const HYBRID_DIFFERENCE: f64 = 0.02;

pub(super) struct Vllm;

#[tonic::async_trait]
impl Engine for Vllm {
    fn name(&self) -> &'static str {
        "vllm"
    }

    fn owner(&self) -> Option<&'static str> {
        Some("vllm")
    }

    fn extensions(&self) -> &'static [Extension] {
        &[
            IncludeUsage,
            ContinuousUsageStats,
            IgnoreEos,
            MinTokens,
            CacheSalt,
        ]
    }

    fn forces_length(&self, api: Api) -> bool {
        matches!(api, Api::Chat | Api::Completions | Api::Responses)
    }

    async fn describe(&self, probe: &Probe, model: &Value, server: &mut ServerInfo) {
        server.version = probe
            .get("/version")
            .await
            .and_then(|json| text(&json["version"]));
        server.offers_token_ids =
            matches!(probe.target.api, Api::Chat | Api::Completions) && !probe.target.no_stream;
        // A path on the server's disk is nobody's business; a name on a model hub is.
        fact(
            server,
            "model",
            text(&model["root"]).filter(|root| !root.starts_with(['/', '.'])),
        );
        // Only in development mode.
        if let Some(info) = probe.get("/server_info?config_format=json").await {
            let config = &info["vllm_config"];
            for part in [
                "scheduler",
                "parallel",
                "speculative",
                "attention",
                "compilation",
                "model",
            ] {
                flags(server, &config[format!("{part}_config")]);
            }
            fact(
                server,
                "parallelism",
                parallelism(
                    &config["parallel_config"],
                    [
                        "tensor_parallel_size",
                        "pipeline_parallel_size",
                        "data_parallel_size",
                    ],
                ),
            );
            let ranks = count(&config["parallel_config"]["data_parallel_size"]);
            server.running_limit = count(&config["scheduler_config"]["max_num_seqs"])
                .zip(ranks)
                .map(|(each, ranks)| each.saturating_mul(ranks));
            fact(
                server,
                "quantization",
                text(&config["model_config"]["quantization"]),
            );
        }
    }

    async fn count_tokens(&self, probe: &Probe, prompt: &str) -> Option<u32> {
        super::tokenizer::tokenize(probe, prompt).await
    }

    fn read(&self, page: &Page) -> Option<Reading> {
        let local_hits = page
            .sum("vllm_prefix_cache_hits_total")
            .or(page.sum("vllm_gpu_prefix_cache_hits_total"));
        // What misses the GPU's cache is looked for in an offloaded one.
        let offloaded_hits = page
            .sum("vllm_external_prefix_cache_hits_total")
            .unwrap_or(0.0);
        Some(Reading {
            running: Some(page.sum("vllm_num_requests_running")?),
            waiting: page.sum("vllm_num_requests_waiting"),
            kv_usage: page
                .mean("vllm_kv_cache_usage_perc")
                .or(page.mean("vllm_gpu_cache_usage_perc")),
            prompt_tokens: page.sum("vllm_prompt_tokens_total"),
            output_tokens: page.sum("vllm_generation_tokens_total"),
            cache_hit_tokens: local_hits.map(|hits| hits + offloaded_hits),
            cache_query_tokens: page
                .sum("vllm_prefix_cache_queries_total")
                .or(page.sum("vllm_gpu_prefix_cache_queries_total")),
            preemptions: page.sum("vllm_num_preemptions_total"),
            media_queries: page.sum("vllm_mm_cache_queries_total"),
            media_hits: page.sum("vllm_mm_cache_hits_total"),
            drafts: page.sum("vllm_spec_decode_num_drafts_total"),
            draft_tokens: page.sum("vllm_spec_decode_num_draft_tokens_total"),
            accepted_tokens: page.sum("vllm_spec_decode_num_accepted_tokens_total"),
            acceptance_rate: page.mean("vllm_spec_decode_draft_acceptance_rate"),
            ..Reading::default()
        })
    }

    fn learn(&self, page: &Page, server: &mut ServerInfo) {
        server.speculates = page
            .sum("vllm_spec_decode_num_draft_tokens_total")
            .is_some();
        let ranks: BTreeMap<_, _> = page
            .series("vllm_cache_config_info")
            .map(|info| (info.label("engine"), info))
            .collect();
        let Some(info) = ranks.values().next() else {
            return;
        };
        server.cache_block_tokens = info.number("block_size").map(|size| size as u32);
        // The cache's size is a figure of its own.
        for (name, value) in info.labels().iter().filter(|(name, _)| {
            !name.starts_with("num_")
                && !name.starts_with("kv_cache_size")
                && !name.ends_with("concurrency")
        }) {
            flag(server, name, value);
        }
        fact(
            server,
            "kv_cache_type",
            info.label("cache_dtype")
                .filter(|kind| *kind != "auto")
                .map(str::to_owned),
        );
        // The size in tokens is one rank's, but the number of blocks is already the total.
        let stated = ranks
            .values()
            .map(|info| info.number("kv_cache_size_tokens"))
            .sum::<Option<f64>>();
        let in_blocks = info
            .number("num_gpu_blocks")
            .zip(info.number("block_size"))
            .map(|(blocks, size)| blocks * size);
        let is_hybrid = stated.zip(in_blocks).is_some_and(|(stated, in_blocks)| {
            (stated / in_blocks - 1.0).abs() > HYBRID_DIFFERENCE
        });
        // vLLM doesn't start unless one request of the model's length fits. If by its metrics none
        // does, they have the block size from before a hybrid model raised it.
        let longest = f64::from(server.max_context_tokens.unwrap_or(0));
        if stated.is_none() && in_blocks.is_some_and(|tokens| tokens < longest) {
            server.cache_block_tokens = None;
            return;
        }
        let (source, is_upper_bound) = match stated {
            Some(_) if is_hybrid => (
                "vLLM's kv_cache_size_tokens; a hybrid model may hold less of short requests",
                true,
            ),
            Some(_) => ("vLLM's kv_cache_size_tokens", false),
            None => (
                "vLLM's num_gpu_blocks x block_size; a hybrid model holds less",
                true,
            ),
        };
        server.capacity = stated.or(in_blocks).map(|tokens| Capacity {
            tokens: tokens as u64,
            source: source.into(),
            is_upper_bound,
        });
    }
}
