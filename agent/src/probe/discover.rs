//! Finds out what stands behind a URL.

use serde_json::Value;
use tokenswarm_proto::v1::{Capacity, Problem, ProblemKind, Server};

use super::{scrape, trial};
use crate::client::Probe;
use crate::engine::{self, Engine};
use crate::target::{self, problem};
use crate::wire::failure::explain;

pub(crate) async fn discover(
    mut probe: Probe,
    with_trial: bool,
    may_be_long: bool,
) -> Result<Server, Problem> {
    let models = list_models(&probe).await?;
    let engine = identify(&probe, &models).await?;
    let entry = choose_model(&probe, engine, &models)?;
    probe.target.engine = engine.name().into();
    if let Some(id) = entry["id"].as_str() {
        probe.target.model = id.into();
    }
    probe.target.extensions = engine
        .extensions()
        .iter()
        .map(|extension| *extension as i32)
        .collect();
    let density = if with_trial {
        trial::settle(&mut probe, may_be_long).await?
    } else {
        None
    };

    let limits = [
        "max_model_len",
        "context_length",
        "context_window",
        "max_context_length",
    ];
    let mut server = Server {
        engine: engine.name().into(),
        model: probe.target.model.clone(),
        max_context_tokens: limits.iter().find_map(|name| engine::count(&entry[name])),
        simulated: entry["simulated"] == true,
        forces_length: engine.forces_length()
            && probe
                .target
                .extensions()
                .any(|e| e == tokenswarm_proto::v1::Extension::IgnoreEos),
        extensions: probe.target.extensions.clone(),
        tokens_per_chunk: density.map(|density| density.tokens),
        hidden_tokens_per_chunk: density.map_or(0.0, |density| density.hidden),
        ..Server::default()
    };
    engine.describe(&probe, entry, &mut server).await;
    learn_from_metrics(&probe, &mut server).await?;
    for text in server.version.iter_mut().chain(server.facts.values_mut()) {
        *text = target::quote(&probe.target, text);
    }
    Ok(server)
}

/// The entries of `/v1/models`. A server that lacks the route is still worth a trial if the user named the model.
pub(crate) async fn list_models(probe: &Probe) -> Result<Vec<Value>, Problem> {
    let (answer, url) = (probe.models().await?, &probe.target.url);
    let said = target::quote(&probe.target, &explain(&answer.body).1);
    let listed = answer
        .json()
        .and_then(|json| json["data"].as_array().or(json.as_array()).cloned());
    let wrong = |message| Err(problem(ProblemKind::Input, message));
    match (answer.status, listed) {
        (_, Some(models)) => Ok(models
            .into_iter()
            .filter(|model| model["id"].is_string())
            .collect()),
        (401 | 403, _) if probe.target.api_key.is_none() => wrong(format!(
            "{url} wants a key ({said}). Pass --api-key-file or --api-key, or set OPENAI_API_KEY."
        )),
        (401 | 403, _) => wrong(format!(
            "{url} refused the key ({said}). Check --api-key, --api-key-file or OPENAI_API_KEY."
        )),
        (300..=399, _) => {
            let place = answer
                .headers
                .get("location")
                .and_then(|value| value.to_str().ok())
                .unwrap_or("elsewhere");
            wrong(format!(
                "{url} redirects to {}, and redirects aren't followed. Pass the final URL.",
                target::quote(&probe.target, place)
            ))
        }
        (status @ (429 | 502..=504), _) => Err(problem(
            ProblemKind::Unreachable,
            format!(
                "{url} isn't ready (HTTP {status}: {said}). --wait-ready waits for a server that is loading."
            ),
        )),
        _ if !probe.target.model.is_empty() => Ok(Vec::new()),
        (status, _) => wrong(format!(
            "{url} lists no models at /v1/models (HTTP {status}). Check the URL, or name one with --model."
        )),
    }
}

async fn identify(probe: &Probe, models: &[Value]) -> Result<&'static dyn Engine, Problem> {
    let asked = &probe.target.engine;
    if !asked.is_empty() {
        let engine = engine::ALL
            .iter()
            .find(|engine| engine.name() == asked)
            .copied();
        return engine.ok_or_else(|| {
            problem(
                ProblemKind::Input,
                format!("this agent knows no engine \"{asked}\""),
            )
        });
    }
    let owns = |engine: &&&dyn Engine| {
        models.iter().any(|model| {
            engine
                .owner()
                .is_some_and(|owner| model["owned_by"] == owner)
        })
    };
    if let Some(engine) = engine::ALL.iter().find(owns) {
        return Ok(*engine);
    }
    for engine in engine::ALL {
        if engine.is_behind(probe).await {
            return Ok(engine);
        }
    }
    Ok(engine::named(""))
}

fn choose_model<'a>(
    probe: &Probe,
    engine: &dyn Engine,
    models: &'a [Value],
) -> Result<&'a Value, Problem> {
    let (asked, url) = (probe.target.model.as_str(), &probe.target.url);
    let is_asked = |model: &&Value| {
        let aliases = model["aliases"].as_array().into_iter().flatten();
        aliases
            .chain([&model["id"]])
            .filter_map(Value::as_str)
            .any(|id| id == asked || id.strip_suffix(":latest") == Some(asked))
    };
    let names = target::quote(
        &probe.target,
        &models
            .iter()
            .filter_map(|model| model["id"].as_str())
            .collect::<Vec<_>>()
            .join(", "),
    );
    // Further entries of vLLM and SGLang are aliases and adapters of the first.
    let has_one_base = models.iter().all(|model| {
        model["root"].is_string()
            && (model["root"] == models[0]["root"] || model["parent"].is_string())
    });
    let wrong = |message| Err(problem(ProblemKind::Input, message));
    match (models.iter().find(is_asked), models) {
        (Some(model), _) => Ok(model),
        (None, []) if asked.is_empty() => wrong(format!(
            "{url} serves no model. Load one, or name it with --model."
        )),
        (None, [first, rest @ ..]) if asked.is_empty() && (rest.is_empty() || has_one_base) => {
            Ok(first)
        }
        (None, _) if asked.is_empty() => wrong(format!(
            "{url} serves several models: {names}. Choose one with --model."
        )),
        // A gateway may take names that it doesn't list.
        (None, _) if models.is_empty() || engine.owner().is_none() && names.contains('*') => {
            Ok(&Value::Null)
        }
        (None, _) => wrong(format!(
            "{url} doesn't serve the model \"{}\". Choose from: {names}.",
            target::quote(&probe.target, asked)
        )),
    }
}

/// Adds up the workers' capacities. Behind a balancer one worker's would pass for the whole, so none is kept.
async fn learn_from_metrics(probe: &Probe, server: &mut Server) -> Result<(), Problem> {
    let has_workers = !probe.target.metrics_urls.is_empty();
    let workers = match scrape::workers(probe).await {
        Ok(workers) => workers,
        Err(error) if has_workers => {
            return Err(problem(
                error.kind(),
                format!("{}. Check --metrics-url.", error.message),
            ));
        }
        Err(_) => return Ok(()),
    };
    let mut capacities = Vec::new();
    for worker in &workers {
        let mut part = Server::default();
        worker.engine.learn(&worker.page, &mut part);
        server.cache_block_tokens = part.cache_block_tokens.or(server.cache_block_tokens);
        server.speculates |= part.speculates;
        server.facts.extend(part.facts);
        capacities.push(part.capacity);
    }
    let summed = capacities.into_iter().reduce(|sum, part| {
        sum.zip(part).map(|(sum, part)| Capacity {
            tokens: sum.tokens + part.tokens,
            ..sum
        })
    });
    let mut is_many = workers.len() > 1;
    for _ in 0..3 {
        let again = scrape::scrape(probe).await;
        if again.is_ok_and(|again| again.process != scrape::total(&workers).process) {
            (server.capacity, is_many) = (None, true);
            server.is_balanced = true;
        }
    }
    if is_many {
        (server.capacity, server.running_limit) = (None, None);
    }
    if !server.is_balanced {
        server.capacity = server.capacity.take().or(summed.flatten());
    }
    Ok(())
}
