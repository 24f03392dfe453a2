//! The models that a server lists, and which of them to measure.

use serde_json::Value;
use tokenswarm_common::protocol::Problem;

use crate::client::Probe;
use crate::engine::Engine;
use crate::http::failure::message_in;
use crate::target::{PROXY_REMEDY, describe, quote};

/// The entries of `/v1/models`. There are none if the server lacks the route and the user named the
/// model.
pub(super) async fn list(probe: &Probe) -> Result<Vec<Value>, Problem> {
    let answer = probe.models().await?;
    let json = answer.json().unwrap_or_default();
    if let Some(models) = json["data"].as_array().or(json.as_array()) {
        if models.is_empty() && probe.target.model.is_none() {
            return Err(Problem::input(format!(
                "{} serves no model. Load one, or name it with --model.",
                probe.target.url
            )));
        }
        return Ok(models
            .iter()
            .filter(|model| model["id"].is_string())
            .cloned()
            .collect());
    }

    if answer.status == 404
        && probe.target.model.is_none()
        && let Some(entry) = info(probe).await
    {
        return Ok(vec![entry]);
    }

    let target = &probe.target;
    let url = &describe(target);
    let status = answer.status;
    let said = quote(target, &message_in(&answer.body));
    match status {
        401 if target.proxy.is_some() => Err(Problem::input(format!(
            "{url} refused us ({said}). Check the login in --proxy, and the API key."
        ))),
        401 | 403 if target.api_key.is_none() => Err(Problem::input(format!(
            "{url} wants a key ({said}). Pass --api-key-file or --api-key, or set OPENAI_API_KEY."
        ))),
        401 | 403 => Err(Problem::input(format!(
            "{url} refused the key ({said}). Check --api-key, --api-key-file or OPENAI_API_KEY."
        ))),
        407 => Err(Problem::input(format!(
            "can't reach {url} (HTTP 407). {PROXY_REMEDY}."
        ))),
        300..=399 => {
            let place = quote(target, answer.header("location").unwrap_or("elsewhere"));
            Err(Problem::input(format!(
                "{url} redirects to {place}, and redirects aren't followed. Pass the final URL."
            )))
        }
        429 | 502..=504 => Err(Problem::unreachable(format!(
            "{url} isn't ready (HTTP {status}: {said}). --wait-ready waits for a server that is \
             loading."
        ))),
        _ if target.model.is_some() => Ok(Vec::new()),
        _ => Err(Problem::input(format!(
            "{url} lists no models at /v1/models (HTTP {status}). Check the URL, or name one with \
             --model."
        ))),
    }
}

/// TEI and TGI describe their one model at `/info`. This gives that as an entry of the list.
pub(super) async fn info(probe: &Probe) -> Option<Value> {
    let mut info = probe.get("/info").await?;
    let name = info["served_model_name"]
        .as_str()
        .or(info["model_id"].as_str())?
        .to_owned();
    info["id"] = name.into();
    Some(info)
}

/// What a list says of the model to measure.
pub(super) enum Choice<'a> {
    Listed(&'a Value),
    /// The list leaves it open.
    Open,
    /// The server may take the name all the same. `like` is the entry that it may stand for, or
    /// null.
    Unlisted {
        like: &'a Value,
        listed: String,
    },
}

/// The model that the user named, or else the only one.
pub(super) fn choose<'a>(
    probe: &Probe,
    engine: &dyn Engine,
    models: &'a [Value],
) -> Result<Choice<'a>, Problem> {
    let target = &probe.target;
    let url = &target.url;
    let ids: Vec<_> = models
        .iter()
        .filter_map(|model| model["id"].as_str())
        .collect();
    let names = quote(target, &ids.join(", "));
    let Some(asked) = &target.model else {
        return match models {
            [] => Ok(Choice::Open),
            [only] => Ok(Choice::Listed(only)),
            [first, ..] if have_one_base(models) => Ok(Choice::Listed(first)),
            _ => Err(Problem::input(format!(
                "{url} serves several models: {names}. Choose one with --model."
            ))),
        };
    };
    if let Some(model) = models.iter().find(|model| is_named(model, asked)) {
        return Ok(Choice::Listed(model));
    }
    let is_gateway_with_wildcard = engine.owner().is_none() && names.contains('*');
    if models.is_empty() || is_gateway_with_wildcard {
        return Ok(Choice::Open);
    }
    let ends_alike = |model: &&Value| {
        model["id"]
            .as_str()
            .is_some_and(|id| id.rsplit('/').next() == asked.rsplit('/').next())
    };
    let like = match models {
        [only] => only,
        _ => models.iter().find(ends_alike).unwrap_or(&Value::Null),
    };
    Ok(Choice::Unlisted {
        like,
        listed: names,
    })
}

fn is_named(model: &Value, name: &str) -> bool {
    let aliases = model["aliases"].as_array().into_iter().flatten();
    aliases
        .chain([&model["id"]])
        .filter_map(Value::as_str)
        .any(|id| id == name || id.strip_suffix(":latest") == Some(name))
}

/// Further entries of vLLM and SGLang are aliases and adapters of the first.
fn have_one_base(models: &[Value]) -> bool {
    models.iter().all(|model| {
        model["root"].is_string()
            && (model["root"] == models[0]["root"] || model["parent"].is_string())
    })
}
