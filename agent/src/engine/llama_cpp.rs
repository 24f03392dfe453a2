//! llama.cpp's llama-server.

use std::time::Duration;

use serde_json::{Value, json};
use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::protocol::Extension::{
    CachePrompt, IgnoreEos, IncludeUsage, TimingsPerToken,
};
use tokenswarm_common::protocol::{Capacity, Extension, ServerInfo};
use tokenswarm_common::tally::Reading;

use super::facts::{count, fact, flag, text};
use super::interface::Engine;
use super::prometheus::Page;
use super::tokenizer::prompt_fields;
use crate::api::{self, Ask};
use crate::client::Probe;

pub(super) struct LlamaCpp;

/// As a router it must be told the model. Otherwise it ignores that.
fn of_model(path: &str, model: &str) -> String {
    let name: String = url::form_urlencoded::byte_serialize(model.as_bytes()).collect();
    format!("{path}?model={name}")
}

/// An input to embed or rank must fit in one physical batch, whose size only a refusal tells.
async fn physical_batch(probe: &Probe, context: u32) -> Option<u32> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let codec = api::codec(probe.target.api);
    let too_long = "a ".repeat(context as usize + 1);
    let mut fields = Value::from(codec.row_fields(serde_json::Map::from_iter([(
        "prompt".into(),
        too_long.into(),
    )])));
    codec.set_options(
        &mut fields,
        &probe.target,
        Ask {
            model: None,
            max_tokens: 1,
            force_length: false,
            cache_salt: None,
            wants_cache: false,
        },
    );
    let answer = probe
        .generate(fields.to_string().into(), PATIENCE)
        .await
        .ok()?;
    let said = String::from_utf8_lossy(&answer.body);
    said.split_once("current batch size: ")?
        .1
        .split(')')
        .next()?
        .parse()
        .ok()
}

#[tonic::async_trait]
impl Engine for LlamaCpp {
    fn name(&self) -> &'static str {
        "llama.cpp"
    }

    fn owner(&self) -> Option<&'static str> {
        Some("llamacpp")
    }

    fn extensions(&self) -> &'static [Extension] {
        &[IncludeUsage, TimingsPerToken, IgnoreEos, CachePrompt]
    }

    /// It advertises keep-alive, and closes after every stream.
    fn keeps_connections(&self) -> bool {
        false
    }

    fn forces_length(&self, api: Api) -> bool {
        matches!(api, Api::Chat | Api::Completions | Api::Responses)
    }

    async fn describe(&self, probe: &Probe, model: &Value, server: &mut ServerInfo) {
        let props = probe
            .get(&of_model("/props", probe.model()))
            .await
            .unwrap_or_default();
        server.version = text(&props["build_info"]);
        server.max_context_tokens = count(&props["default_generation_settings"]["n_ctx"])
            .or(count(&model["meta"]["n_ctx"]));
        server.running_limit = count(&props["total_slots"]);
        server.cache_block_tokens = Some(1);
        fact(
            server,
            "quantization",
            text(&props["model_ftype"]).or(text(&model["meta"]["ftype"])),
        );
        if let Some(slots) = server.running_limit {
            flag(server, "total_slots", &slots.to_string());
        }
        if let Some(path) = text(&props["model_path"]) {
            flag(
                server,
                "weights",
                path.rsplit(['/', '\\']).next().unwrap_or_default(),
            );
        }
        if probe.target.api.task() == Task::Pool
            && let Some(context) = server.max_context_tokens
        {
            server.max_context_tokens = Some(
                physical_batch(probe, context)
                    .await
                    .map_or(context, |batch| batch.min(context)),
            );
        }
        // Only a router tells whether a model is loaded.
        server.has_metrics_by_model = model["status"].is_object();
        // No route says whether the slots share one pool.
        server.capacity =
            server
                .max_context_tokens
                .zip(server.running_limit)
                .map(|(context, slots)| Capacity {
                    tokens: u64::from(context) * u64::from(slots),
                    source: format!(
                        "llama.cpp's {slots} slots of {context}; only {context} if they share one \
                         pool"
                    ),
                    is_upper_bound: true,
                });
    }

    /// Its `/tokenize` takes only `content`, and answers anything else with an empty list.
    async fn count_tokens(&self, probe: &Probe, prompt: &str) -> Option<u32> {
        if probe.target.api == Api::Rerank {
            return None;
        }
        let content = if probe.target.api.takes_messages() {
            let templated = probe
                .post("/apply-template", &prompt_fields(probe, prompt))
                .await?;
            text(&templated["prompt"])?
        } else {
            prompt.to_owned()
        };
        let answer = probe
            .post(
                "/tokenize",
                &json!({"model": probe.model(), "content": content, "add_special": true}),
            )
            .await?;
        count(&answer["tokens"].as_array()?.len().into())
    }

    fn metrics_path(&self, model: &str) -> String {
        of_model("/metrics", model)
    }

    fn read(&self, page: &Page) -> Option<Reading> {
        let fresh = page.sum("llamacpp_prompt_tokens_total");
        let cached = page.sum("llamacpp_prompt_tokens_cached_total");
        Some(Reading {
            running: Some(page.sum("llamacpp_requests_processing")?),
            waiting: page.sum("llamacpp_requests_deferred"),
            kv_usage: page.mean("llamacpp_kv_cache_usage_ratio"),
            prompt_tokens: fresh,
            output_tokens: page.sum("llamacpp_tokens_predicted_total"),
            output_counted_at_end: true,
            cache_hit_tokens: cached,
            cache_query_tokens: fresh.zip(cached).map(|(fresh, cached)| fresh + cached),
            drafts: page.sum("llamacpp_spec_decode_num_drafts_total"),
            draft_tokens: page.sum("llamacpp_spec_decode_num_draft_tokens_total"),
            accepted_tokens: page.sum("llamacpp_spec_decode_num_accepted_tokens_total"),
            ..Reading::default()
        })
    }
}
