//! SGLang. Its `/health` generates a token, so it is never asked.

use std::collections::BTreeMap;

use serde_json::Value;
use tokenswarm_common::protocol::Extension::{
    CacheSalt, ContinuousUsageStats, IgnoreEos, IncludeUsage,
};
use tokenswarm_common::protocol::{Capacity, Extension, ServerInfo};
use tokenswarm_common::tally::Reading;
use tokenswarm_stats::mean;

use super::facts::{count, fact, flags, parallelism, text};
use super::interface::Engine;
use super::prometheus::Page;
use crate::client::Probe;

pub(super) struct Sglang;

#[tonic::async_trait]
impl Engine for Sglang {
    fn name(&self) -> &'static str {
        "sglang"
    }

    fn owner(&self) -> Option<&'static str> {
        Some("sglang")
    }

    fn extensions(&self) -> &'static [Extension] {
        &[IncludeUsage, ContinuousUsageStats, IgnoreEos, CacheSalt]
    }

    async fn describe(&self, probe: &Probe, _: &Value, server: &mut ServerInfo) {
        for path in ["/server_info", "/get_server_info"] {
            if let Some(info) = probe.get(path).await {
                return take_info(&info, server);
            }
        }
    }

    async fn count_tokens(&self, probe: &Probe, prompt: &str) -> Option<u32> {
        super::tokenizer::tokenize(probe, prompt).await
    }

    fn read(&self, page: &Page) -> Option<Reading> {
        let sum = |name| by_rank(page, name, None).reduce(|sum, value| sum + value);
        let average = |name| mean(by_rank(page, name, None));
        let live = |mode| {
            by_rank(page, "sglang_realtime_tokens_total", Some(mode))
                .reduce(|sum, value| sum + value)
        };
        let is_speculating = average("sglang_spec_accept_length")
            .is_some_and(|length| length > 0.0)
            || page
                .sum("sglang_realtime_spec_verify_calls_total")
                .is_some();
        let of_speculation = |name| if is_speculating { average(name) } else { None };
        let running = sum("sglang_num_running_reqs")?;
        // A counter has no series until it has risen. These rise when a request ends; older
        // releases have no others.
        let ended = |name| page.sum(name).unwrap_or(0.0);
        let (prompt, cached) = match (
            live("prefill_compute"),
            live("prefill_cache").unwrap_or(0.0),
        ) {
            (Some(computed), cached) => (computed + cached, cached),
            (None, _) => (
                ended("sglang_prompt_tokens_total"),
                ended("sglang_cached_tokens_total"),
            ),
        };
        // The live count has the drafts that were accepted past a reply's end, and lacks the tokens
        // of steps that also prefill (`--enable-mixed-chunk`).
        let decoded = if is_speculating { None } else { live("decode") };
        let of_ended = ended("sglang_generation_tokens_total");
        Some(Reading {
            running: Some(running),
            // A decode worker's requests wait for KV cache in the second.
            waiting: [
                "sglang_num_queue_reqs",
                "sglang_num_decode_prealloc_queue_reqs",
            ]
            .into_iter()
            .filter_map(sum)
            .reduce(|sum, value| sum + value),
            in_prefill: sum("sglang_num_decode_transfer_queue_reqs"),
            kv_usage: average("sglang_token_usage"),
            prompt_tokens: Some(prompt),
            output_tokens: decoded.or(Some(of_ended)),
            ended_output_tokens: Some(of_ended),
            output_counted_at_end: decoded.is_none(),
            omits_first_tokens: decoded.is_some(),
            cache_hit_tokens: Some(cached),
            cache_query_tokens: Some(prompt),
            preemptions: sum("sglang_num_retracted_requests_total").or(Some(0.0)),
            acceptance_rate: of_speculation("sglang_spec_accept_rate"),
            tokens_per_step: of_speculation("sglang_spec_accept_length"),
            ..Reading::default()
        })
    }

    fn learn(&self, page: &Page, server: &mut ServerInfo) {
        let tokens = by_rank(page, "sglang_max_total_num_tokens", None).sum::<f64>() as u64;
        server.capacity = (tokens > 0).then(|| capacity(tokens, false));
    }
}

/// One value for each data-parallel rank. Tensor-parallel ranks repeat it, and priorities are parts
/// of a total.
fn by_rank(page: &Page, name: &str, mode: Option<&str>) -> impl Iterator<Item = f64> + use<> {
    let totals = page.series(name).filter(|sample| {
        sample.label("priority").is_none_or(str::is_empty) && sample.label("mode") == mode
    });
    let mut ranks = BTreeMap::new();
    for sample in totals {
        let value = ranks.entry(sample.label("dp_rank")).or_insert(0.0);
        *value = sample.value.max(*value);
    }
    ranks.into_values().collect::<Vec<_>>().into_iter()
}

pub(super) fn take_info(info: &Value, server: &mut ServerInfo) {
    let ranks = info["internal_states"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let over_ranks = |pointer| {
        ranks
            .iter()
            .map(|rank| rank.pointer(pointer)?.as_u64())
            .sum::<Option<u64>>()
            .filter(|sum| *sum > 0)
    };
    let one_rank = info["max_total_num_tokens"]
        .as_u64()
        .map(|tokens| tokens.saturating_mul(info["dp_size"].as_u64().unwrap_or(1)));
    let has_more_pools = over_ranks("/memory_usage/token_capacity_swa").is_some();
    server.capacity = over_ranks("/memory_usage/token_capacity")
        .or(one_rank)
        .map(|tokens| capacity(tokens, has_more_pools));
    server.running_limit = over_ranks("/effective_max_running_requests_per_dp")
        .and_then(|limit| limit.try_into().ok());
    server.max_context_tokens = server
        .max_context_tokens
        .into_iter()
        .chain(count(&info["max_req_len"]))
        .min();
    server.cache_block_tokens = count(&info["page_size"]);
    server.speculates = info["speculative_algorithm"].is_string();
    server.version = text(&info["version"]);
    fact(server, "quantization", text(&info["quantization"]));
    fact(server, "backend", text(&info["device"]));
    fact(
        server,
        "parallelism",
        parallelism(info, ["tp_size", "pp_size", "dp_size"]),
    );
    flags(server, info);
}

fn capacity(tokens: u64, is_upper_bound: bool) -> Capacity {
    Capacity {
        tokens,
        source: "SGLang's token capacity".into(),
        is_upper_bound,
    }
}
