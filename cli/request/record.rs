//! The result's record of the flags that shape the load. A resumed run must have the same.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokenswarm_common::profile;
use tokenswarm_common::protocol::Target;
use tokenswarm_common::redact;
use tokenswarm_common::result::Workload;
use tokenswarm_coordinator::{CellSettings, Context, KvCapacity};

use super::experiment::{mix, rates};
use super::kind::Kind;
use super::sessions;
use crate::args::Run;

/// The report names these apart from the rest of `--extra-body`.
const SAMPLING: [&str; 8] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
];

pub(super) fn workload(
    run: &Run,
    kind: Kind,
    target: &Target,
    settings: &CellSettings,
) -> Workload {
    let body = redacted_body(target);
    let (sampling, others): (Map<_, _>, Map<_, _>) = body
        .clone()
        .into_iter()
        .partition(|(name, _)| SAMPLING.contains(&name.as_str()));
    let arrival = kind.has_rates().then(|| settings.gaps.to_string());

    let Run {
        server,
        cells,
        traffic,
        ..
    } = run;
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let headers: Vec<_> = target
        .headers
        .iter()
        .take(server.header.len())
        .map(|header| header.name.to_lowercase())
        .collect();
    let mut asked = BTreeMap::from([
        ("contexts", contexts(&cells.contexts)),
        ("prefill-contexts", contexts(&cells.prefill_contexts)),
        ("no-prefill", json!(cells.no_prefill)),
        ("concurrency", json!(cells.concurrency)),
        ("max-tokens", json!(cells.max_tokens)),
        ("respect-eos", json!(cells.respect_eos)),
        ("duration", json!(seconds(settings.length.duration()))),
        ("requests", json!(cells.requests)),
        ("precision", json!(cells.precision)),
        ("warmup", json!(seconds(cells.warmup.0))),
        ("prefix", json!(cells.prefix.to_string())),
        ("cache", json!(settings.cache.name())),
        ("repeat", json!(cells.repeat)),
        ("seed", json!(cells.seed)),
        ("extra-body", json!(body)),
        ("endpoint", json!(target.api.name())),
        ("verify", json!(run.text.verify)),
        ("abandon", json!(run.text.abandon)),
        ("any-replies", json!(run.text.any_replies)),
        (
            "thinking",
            json!(
                target
                    .thinking
                    .map(|is_on| if is_on { "on" } else { "off" })
            ),
        ),
        ("no-stream", json!(server.no_stream)),
        ("batch-size", json!(settings.batch_sizes)),
        ("images", json!(run.inputs.images)),
        (
            "image-size",
            json!(run.inputs.image_size.map(|size| size.to_string())),
        ),
        ("image-reuse", json!(run.inputs.image_reuse)),
        ("header", json!(headers)),
        ("session-header", json!(server.session_header)),
        ("kv-capacity", json!(server.kv_capacity.map(capacity))),
        ("search", json!(traffic.search)),
        ("class", json!(traffic.class)),
        (profile::NAME, json!(traffic.profile)),
        ("rate", json!(rates(run, kind))),
        (
            "stages",
            json!(traffic.stages.as_ref().map(ToString::to_string)),
        ),
        ("arrival", json!(arrival)),
        (
            "workload",
            json!(mix(run, kind).map(|mix| target.redact(&mix.text))),
        ),
        ("max-in-flight", json!(traffic.max_in_flight)),
        ("slo", json!(traffic.slo.as_ref().map(ToString::to_string))),
        (
            "max-think",
            json!(
                sessions::longest_pause(run).map(|time| if time == Duration::MAX {
                    json!("none")
                } else {
                    json!(time.as_secs_f64())
                })
            ),
        ),
        ("speed", json!(traffic.speed)),
        ("from", json!(seconds(traffic.from))),
        ("to", json!(seconds(traffic.to))),
        ("spread", json!(traffic.spread)),
    ]);
    let not_given = [json!(null), json!(false), json!([]), json!({})];
    asked.retain(|_, value| !not_given.contains(value));

    Workload {
        seed: cells.seed,
        salt: cells.salt.unwrap_or_else(|| fastrand::u32(..)),
        sampling: sampling.into_iter().collect(),
        extra_body: (!others.is_empty()).then(|| others.into()),
        arrival,
        asked: asked
            .into_iter()
            .map(|(flag, value)| (flag.to_owned(), value))
            .collect(),
        ..Workload::default()
    }
}

fn redacted_body(target: &Target) -> Map<String, Value> {
    let body = redact::json(&json!(target.extra_body)).to_string();
    serde_json::from_str(&target.redact(&body)).unwrap_or_default()
}

fn contexts(contexts: &[Context]) -> Value {
    let context = |context: &Context| match context {
        Context::Tokens(tokens) => json!(tokens),
        Context::Max => json!("max"),
        Context::UsualInputs => Value::Null,
    };
    contexts.iter().map(context).collect()
}

fn capacity(capacity: KvCapacity) -> Value {
    match capacity {
        KvCapacity::Tokens(tokens) => json!(tokens),
        KvCapacity::AskServer | KvCapacity::Unlimited => json!("none"),
    }
}
