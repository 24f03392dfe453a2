//! From the flags to how the server is spoken to.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use tokenswarm_common::address::{Proxy, ServerUrl};
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::{ClientIdentity, Header, Secret, Target};
use tokenswarm_common::{address, redact, text};

use crate::args::text::Thinking;
use crate::args::{Run, Server};
use crate::exit::wrong;

/// A result holds it a few levels down, and JSON readers stop at about 128.
const DEEPEST_BODY: usize = 64;
/// What HTTP allows in a header's name, beside letters and digits.
const NAME_MARKS: &str = "!#$%&'*+-.^_`|~";
const LONGEST_SHOWN_URL: usize = 200;
const FRAMING_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "accept-encoding"];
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

pub(super) fn target(run: &Run) -> Result<Target> {
    let server = &run.server;
    let api_key = match api_key(server.api_key.as_deref(), server.api_key_file.as_deref())? {
        Some(key) => Some(key),
        None => api_key_from_environment()?,
    };
    let headers = server
        .header
        .iter()
        .map(|text| header(text))
        .collect::<Result<_>>()?;
    let ca_certificates = match &server.ca_cert {
        Some(path) => tokenswarm_credentials::read_certificates(path)
            .map_err(|error| wrong(format!("--ca-cert {error}.")))?,
        None => Vec::new(),
    };
    let mut extra_body = extra_body(run.cells.extra_body.as_deref(), server.endpoint)?;
    for (name, value) in [
        ("temperature", run.cells.temperature),
        ("top_p", run.cells.top_p),
    ] {
        extra_body.extend(value.map(|value| (name.into(), value.into())));
    }
    require_whole("--model", server.model.as_deref().unwrap_or_default())?;
    let mut pages = Vec::new();
    if reads_metrics(run) {
        pages = metrics_urls(&server.metrics_url, "--metrics-url")?;
    } else if server.discover_workers || !server.prefill_metrics_url.is_empty() {
        return Err(wrong(
            "--metrics-url none reads no metrics, so leave out --discover-workers and --prefill-metrics-url.",
        ));
    }
    Ok(Target {
        api: server.endpoint,
        no_stream: server.no_stream,
        proxy: server.proxy.as_deref().map(proxy).transpose()?,
        client_identity: client_identity(run)?,
        model: server.model.clone().filter(|model| !model.is_empty()),
        engine: server.engine.clone(),
        api_key,
        headers,
        ca_certificates,
        extra_body,
        metrics_urls: pages,
        prefill_metrics_urls: metrics_urls(&server.prefill_metrics_url, "--prefill-metrics-url")?,
        discovers_workers: server.discover_workers,
        thinking: run.text.thinking.map(|state| state == Thinking::On),
        worker_header: server.worker_header.clone(),
        session_header: server.session_header.clone(),
        connection_max_age: server.connection_max_age,
        ..Target::default()
    })
}

fn proxy(text: &str) -> Result<Proxy> {
    require_whole("--proxy", text)?;
    Proxy::parse(text).map_err(|cause| wrong_url("--proxy", text, &cause))
}

/// A value from a run's saved settings lacks its secrets.
fn require_whole(flag: &str, value: &str) -> Result<()> {
    if value.contains(redact::MARK) {
        return Err(wrong(format!(
            "the saved {flag} held a secret, which was left out. Pass {flag} again."
        )));
    }
    Ok(())
}

fn client_identity(run: &Run) -> Result<Option<ClientIdentity>> {
    let Server {
        client_cert,
        client_key,
        ..
    } = &run.server;
    let Some(certificate_file) = client_cert else {
        return match client_key {
            Some(_) => Err(wrong("--client-key needs a --client-cert.")),
            None => Ok(None),
        };
    };
    let certificates = tokenswarm_credentials::read_certificates(certificate_file)
        .map_err(|error| wrong(format!("--client-cert {error}.")))?;
    let key = tokenswarm_credentials::read_key(client_key.as_ref().unwrap_or(certificate_file))
        .map_err(|error| wrong(format!("--client-key {error}.")))?;
    tokenswarm_credentials::mutual_client_config(&[], false, &certificates, &key)
        .map_err(|error| wrong(format!("--client-key doesn't fit --client-cert: {error}.")))?;
    Ok(Some(ClientIdentity {
        certificates,
        key: Secret::new(key),
    }))
}

pub(super) fn reads_metrics(run: &Run) -> bool {
    run.server.metrics_url != ["none"]
}

pub(crate) fn server_urls(texts: &[String], flag: &str) -> Result<Vec<ServerUrl>> {
    let parse = |text: &String| {
        require_whole(flag, text)?;
        ServerUrl::parse(text).map_err(|cause| wrong_url(flag, text, &cause))
    };
    texts.iter().map(parse).collect()
}

pub(super) fn metrics_urls(texts: &[String], flag: &str) -> Result<Vec<String>> {
    let parse = |text: &String| {
        require_whole(flag, text)?;
        address::metrics_url(text).map_err(|cause| wrong_url(flag, text, &cause))
    };
    texts.iter().map(parse).collect()
}

/// It leaves out the login, the query and the fragment, which may be secret.
fn wrong_url(flag: &str, url: &str, cause: &str) -> anyhow::Error {
    let (before, after) = url.split_once(['?', '#']).unwrap_or((url, ""));
    // Either the login holds a ? or a #, or the query holds an @.
    let url = if after.contains('@') {
        "…"
    } else {
        before.rsplit('@').next().unwrap_or_default()
    };
    wrong(format!(
        "{flag} \"{}\" is wrong: {cause}.",
        text::one_line(url, LONGEST_SHOWN_URL)
    ))
}

/// The key from a flag or a file.
pub(crate) fn api_key(flag: Option<&str>, file: Option<&Path>) -> Result<Option<Secret>> {
    let Some(path) = file else {
        return flag.map(checked_key).transpose();
    };
    let text = text::read(File::open(path), Secret::FILE_LIMIT).map_err(|cause| {
        // A path that isn't there may be the key itself.
        let is_a_path =
            path.exists() || path.components().count() > 1 || path.extension().is_some();
        let shown = if is_a_path {
            redact::command(&path.to_string_lossy())
        } else {
            "…".into()
        };
        wrong(format!("--api-key-file {shown}: {cause}."))
    })?;
    checked_key(&text).map(Some)
}

pub(crate) fn api_key_from_environment() -> Result<Option<Secret>> {
    match std::env::var("OPENAI_API_KEY") {
        Ok(key) if !key.trim().is_empty() => checked_key(&key).map(Some),
        _ => Ok(None),
    }
}

fn checked_key(text: &str) -> Result<Secret> {
    Secret::api_key(text).map_err(wrong)
}

pub(super) fn header(text: &str) -> Result<Header> {
    // Any part of a malformed one may be the secret, so none is repeated.
    let (name, value) = text.split_once([':', '=']).unwrap_or_default();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || NAME_MARKS.contains(c);
    let is_name = !name.trim().is_empty()
        && name.trim().chars().all(is_allowed)
        && redact::command(name) == name;
    let is_only_base64 = !text.contains(':') && value.trim_matches('=').is_empty();
    if !is_name || is_only_base64 {
        return Err(wrong(
            "write --header as 'Name: value', with no blank in the name.",
        ));
    }
    if FRAMING_HEADERS.contains(&name.trim().to_lowercase().as_str()) {
        return Err(wrong(format!(
            "--header can't set {name}, which frames the stream. Leave it out."
        )));
    }
    Ok(Header {
        name: name.trim().into(),
        value: Secret::new(value.trim()),
    })
}

pub(super) fn extra_body(text: Option<&str>, api: Api) -> Result<Map<String, Value>> {
    let text = text.unwrap_or("{}");
    let json = serde_json::from_str(text)
        .map_err(|error| wrong(format!("--extra-body isn't JSON: {error}.")))?;
    if depth(&json) > DEEPEST_BODY {
        return Err(wrong(format!(
            "--extra-body is nested over {DEEPEST_BODY} deep."
        )));
    }
    let Value::Object(fields) = json else {
        return Err(wrong(
            "--extra-body must be a JSON object, such as '{\"top_k\": 20}'.",
        ));
    };
    if text.contains(redact::MARK) {
        return Err(wrong(
            "the saved --extra-body held a secret, which was left out. Pass --extra-body again.",
        ));
    }
    let of_api: &[&str] = match api {
        Api::Responses => &["input", "max_output_tokens"],
        Api::Embeddings => &["input"],
        Api::Rerank => &["documents", "texts"],
        Api::Transcriptions => &["file", "response_format"],
        Api::Chat | Api::Completions | Api::Messages => &[],
    };
    // To a transcriber, it is a hint at the words.
    let is_a_hint = |name: &str| name == "prompt" && api == Api::Transcriptions;
    if let Some(name) = OUR_FIELDS
        .iter()
        .chain(of_api)
        .filter(|name| !is_a_hint(name))
        .find(|name| fields.contains_key(**name))
    {
        return Err(wrong(format!(
            "--extra-body can't set \"{name}\": the cells would not be what they say. Leave it \
             out; --model, --max-tokens, --no-stream and --concurrency set such things."
        )));
    }
    Ok(fields)
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
