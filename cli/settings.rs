//! From the flags of `run` to what the coordinator needs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tokenswarm_common::result::{Setup, Workload};
use tokenswarm_common::units::nanos;
use tokenswarm_common::{address, redact, text};
use tokenswarm_coordinator::{Context, KvCapacity, Length, Matrix, Settings};
use tokenswarm_proto::v1::{Header, Secret, Target};

use crate::args::{Endpoint, Run};
use crate::exit::wrong;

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

/// Fields that would make the load something other than its label.
const OUR_FIELDS: [&str; 7] = [
    "model",
    "messages",
    "prompt",
    "stream",
    "n",
    "max_tokens",
    "max_completion_tokens",
];

pub(crate) fn settings(run: &Run, agents: usize) -> Result<Settings> {
    let server = &run.server;
    let target = target(run)?;
    let hide = |text: &str| redact::known(&redact::command(text), redact::secrets_of(&target));
    let (urls, mut seen) = (
        base_urls(&server.url, "--url")?,
        std::collections::BTreeSet::new(),
    );
    if let Some(url) = urls.iter().find(|url| !seen.insert(*url)) {
        return Err(wrong(format!(
            "--url {url} is given twice. Name each replica once."
        )));
    }
    let meta = run.results.meta.iter().map(|pair| {
        let (key, value) = pair
            .split_once('=')
            .filter(|(key, _)| !key.trim().is_empty())
            .ok_or_else(|| wrong("write --meta as KEY=VALUE, such as gpu=H100."))?;
        Ok((
            key.trim().to_lowercase(),
            if redact::is_secret_name(key) {
                redact::MARK.into()
            } else {
                hide(value.trim())
            },
        ))
    });
    let setup = Setup {
        meta: meta.collect::<Result<_>>()?,
        launch_command: run.results.launch_command.as_deref().map(hide),
        replicas: run.results.replicas,
        gpus_per_replica: run.results.gpus_per_replica,
    };
    let matrix = crate::traffic::matrix(run)?;
    Ok(Settings {
        urls,
        version: server.engine_version.clone(),
        max_context: server.max_context,
        kv_capacity: server.kv_capacity.unwrap_or_default(),
        reads_metrics: server.metrics_url != ["none"],
        workload: workload(run, &target, &matrix),
        matrix,
        target,
        setup,
        agents,
        agent_wait: run.fleet.agent_wait,
        wait_ready: server.wait_ready,
        idle_wait: server.idle_wait,
        traced_streams: run.monitoring.otel_streams,
        gpu_urls: run
            .monitoring
            .gpu_metrics_url
            .iter()
            .map(|text| {
                address::metrics_url(text)
                    .map_err(|cause| wrong_url("--gpu-metrics-url", text, &cause))
            })
            .collect::<Result<_>>()?,
        gpus: run.monitoring.gpu_ids.clone(),
        saves_requests: run.results.save_requests,
        dry_run: run.results.dry_run,
    })
}

pub(crate) fn base_urls(texts: &[String], flag: &str) -> Result<Vec<String>> {
    texts
        .iter()
        .map(|text| address::base_url(text).map_err(|cause| wrong_url(flag, text, &cause)))
        .collect()
}

fn wrong_url(flag: &str, text: &str, cause: &str) -> anyhow::Error {
    let without_login = text
        .rsplit('@')
        .next()
        .and_then(|rest| rest.split('?').next())
        .unwrap_or_default();
    wrong(format!(
        "{flag} \"{}\" is wrong: {cause}.",
        text::one_line(without_login, 200)
    ))
}

/// The key from a flag or a file, without the blanks around it.
pub(crate) fn api_key(flag: Option<&str>, file: Option<&Path>) -> Result<Option<Secret>> {
    let read = |path: &Path| {
        text::read(std::fs::File::open(path), 1 << 20)
            .map_err(|cause| wrong(format!("--api-key-file {}: {cause}.", path.display())))
    };
    let Some(text) = file.map(read).transpose()?.or(flag.map(str::to_owned)) else {
        return Ok(None);
    };
    match text.trim() {
        "" => Err(wrong(
            "the API key is empty. Give one, or leave the flag out.",
        )),
        key if key.contains(char::is_control) => Err(wrong(
            "the API key has more than one line. Give the key alone.",
        )),
        key => Ok(Some(Secret { text: key.into() })),
    }
}

pub(crate) fn api_key_from_environment() -> Result<Option<Secret>> {
    api_key(
        std::env::var("OPENAI_API_KEY")
            .ok()
            .filter(|key| !key.trim().is_empty())
            .as_deref(),
        None,
    )
}

fn target(run: &Run) -> Result<Target> {
    let server = &run.server;
    let header = |text: &String| {
        let (name, value) = text
            .split_once([':', '='])
            .ok_or_else(|| wrong("write --header as 'Name: value'."))?;
        if ["content-length", "transfer-encoding", "accept-encoding"]
            .contains(&name.trim().to_lowercase().as_str())
        {
            return Err(wrong(format!(
                "--header can't set {name}, which frames the stream. Leave it out."
            )));
        }
        Ok(Header {
            name: name.trim().into(),
            value: Some(Secret {
                text: value.trim().into(),
            }),
        })
    };
    let pages = server
        .metrics_url
        .iter()
        .filter(|_| server.metrics_url != ["none"]);
    let pages = pages.map(|text| {
        address::metrics_url(text).map_err(|cause| wrong_url("--metrics-url", text, &cause))
    });
    let certificates = server
        .ca_cert
        .as_deref()
        .map(tokenswarm_credentials::read_certificates)
        .transpose();
    Ok(Target {
        model: server.model.clone().unwrap_or_default(),
        engine: server.engine.clone().unwrap_or_default(),
        api_key: api_key(server.api_key.as_deref(), server.api_key_file.as_deref())?
            .map_or_else(api_key_from_environment, |key| Ok(Some(key)))?,
        headers: server.header.iter().map(header).collect::<Result<_>>()?,
        ca_certificates: certificates
            .map_err(|error| wrong(format!("--ca-cert {error}.")))?
            .unwrap_or_default(),
        completions: server.endpoint == Endpoint::Completions,
        extra_body: Value::from(extra_body(run)?).to_string(),
        metrics_urls: pages
            .collect::<Result<std::collections::BTreeSet<_>>>()?
            .into_iter()
            .collect(),
        session_header: server.session_header.clone().unwrap_or_default(),
        connection_max_age_ns: server.connection_max_age.map_or(0, nanos),
        ..Target::default()
    })
}

fn extra_body(run: &Run) -> Result<Map<String, Value>> {
    let parsed = serde_json::from_str(run.matrix.extra_body.as_deref().unwrap_or("{}"));
    let Value::Object(mut fields) =
        parsed.map_err(|error| wrong(format!("--extra-body isn't JSON: {error}.")))?
    else {
        return Err(wrong(
            "--extra-body must be a JSON object, such as '{\"top_k\": 20}'.",
        ));
    };
    if run
        .matrix
        .extra_body
        .as_ref()
        .is_some_and(|body| body.contains(redact::MARK))
    {
        return Err(wrong(
            "the saved --extra-body held a secret, which was left out. Pass --extra-body again.",
        ));
    }
    if let Some(name) = OUR_FIELDS.iter().find(|name| fields.contains_key(**name)) {
        return Err(wrong(format!(
            "--extra-body can't set \"{name}\": the cells would not be what they say. Use --model, --max-tokens or --concurrency."
        )));
    }
    let pinned = [
        ("temperature", run.matrix.temperature),
        ("top_p", run.matrix.top_p),
    ];
    fields.extend(
        pinned
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into()))),
    );
    Ok(fields)
}

fn workload(run: &Run, target: &Target, load: &Matrix) -> Workload {
    let (server, matrix) = (&run.server, &run.matrix);
    let body = redact::json(
        &serde_json::from_str(&redact::known(
            &target.extra_body,
            redact::secrets_of(target),
        ))
        .unwrap_or_default(),
    );
    let (sampling, others): (Map<_, _>, Map<_, _>) = body
        .as_object()
        .cloned()
        .into_iter()
        .flatten()
        .partition(|(name, _)| SAMPLING.contains(&name.as_str()));
    let contexts = |list: &[Context]| {
        list.iter()
            .map(|context| {
                if let Context::Tokens(tokens) = context {
                    json!(tokens)
                } else {
                    json!("max")
                }
            })
            .collect::<Value>()
    };
    let asked = json!({
        "contexts": contexts(&matrix.contexts),
        "prefill-contexts": contexts(&matrix.prefill_contexts),
        "no-prefill": matrix.no_prefill,
        "concurrency": matrix.concurrency,
        "max-tokens": matrix.max_tokens,
        "respect-eos": matrix.respect_eos,
        "duration": if let Length::Timed { duration, .. } = load.length { Some(duration.as_secs_f64()) } else { None },
        "requests": matrix.requests,
        "warmup": matrix.warmup.0.map(|warmup| warmup.as_secs_f64()),
        "prefix": matrix.prefix.to_string(),
        "cache": if load.is_cold { "cold" } else { "warm" },
        "repeat": matrix.repeat,
        "seed": matrix.seed,
        "extra-body": body,
        "endpoint": if target.completions { "completions" } else { "chat" },
        "header": target.headers.iter().map(|header| header.name.to_lowercase()).collect::<Vec<_>>(),
        "session-header": server.session_header,
        "kv-capacity": server.kv_capacity.map(|capacity| if let KvCapacity::Tokens(tokens) = capacity { json!(tokens) } else { json!("none") }),
    });
    let is_given = |(_, value): &(String, Value)| {
        ![json!(null), json!(false), json!([]), json!({})].contains(value)
    };
    Workload {
        seed: matrix.seed,
        salt: matrix.salt.unwrap_or_else(|| fastrand::u32(..)),
        sampling: sampling.into_iter().collect(),
        extra_body: (!others.is_empty()).then(|| others.into()),
        arrival: crate::traffic::arrival(run),
        asked: [asked, crate::traffic::asked(run, load)]
            .iter()
            .filter_map(Value::as_object)
            .flat_map(Map::clone)
            .filter(is_given)
            .collect::<BTreeMap<_, _>>(),
        ..Workload::default()
    }
}
