//! A target as both the probes and the load address it, so that they take the same route.

use http::{HeaderMap, HeaderName, HeaderValue};
use tokenswarm_common::{address, redact, text};
use tokenswarm_proto::v1::{Problem, ProblemKind, Target};
use url::Url;

use crate::prompt::body;

pub(crate) fn problem(kind: ProblemKind, message: impl Into<String>) -> Problem {
    Problem {
        kind: kind.into(),
        message: message.into(),
    }
}

pub(crate) fn unreachable(target: &Target, error: &(dyn std::error::Error + 'static)) -> Problem {
    let root = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    let (url, cause) = (&target.url, quote(target, &root.to_string()));
    if cause.contains("certificate") {
        let remedy = "Pass its authority's certificate with --ca-cert, and use the name that the certificate holds";
        return problem(
            ProblemKind::Input,
            format!("{url} is not trusted: {cause}. {remedy}."),
        );
    }
    let remedy = if cause.contains("handshake") || cause.contains("corrupt message") {
        "Check whether the server speaks https or only http"
    } else {
        "Check the URL and that the server is up; --wait-ready waits for one that is loading"
    };
    problem(
        ProblemKind::Unreachable,
        format!("can't reach {url}: {cause}. {remedy}."),
    )
}

/// A server's words, made fit to show and to save.
pub(crate) fn quote(target: &Target, words: &str) -> String {
    text::one_line(&redact::known(words, redact::secrets_of(target)), 300)
}

pub(crate) fn parse_url(text: &str) -> Result<Url, Problem> {
    Url::parse(text).map_err(|error| {
        problem(
            ProblemKind::Input,
            format!("the URL {text} is wrong: {error}"),
        )
    })
}

pub(crate) fn completions_url(target: &Target) -> Result<Url, Problem> {
    parse_url(&(address::api_root(&target.url) + body::route(target)))
}

/// Ours, then the key, then the user's, which win.
pub(crate) fn headers(target: &Target) -> Result<HeaderMap, Problem> {
    let ours = [
        (
            "user-agent",
            concat!("tokenswarm/", env!("CARGO_PKG_VERSION")),
        ),
        ("content-type", "application/json"),
        ("accept", "*/*"),
        ("accept-encoding", "identity"),
    ];
    let key = target
        .api_key
        .as_ref()
        .map(|key| format!("Bearer {}", key.text));
    let users = target.headers.iter().map(|header| {
        (
            header.name.as_str(),
            header.value.as_ref().map_or("", |value| &value.text),
        )
    });
    let mut headers = HeaderMap::new();
    for (name, value) in ours
        .into_iter()
        .chain(key.as_deref().map(|key| ("authorization", key)))
        .chain(users)
    {
        let wrong = || {
            problem(
                ProblemKind::Input,
                format!(
                    "the header \"{}\" holds a character that HTTP forbids",
                    quote(target, name)
                ),
            )
        };
        let mut value = HeaderValue::from_str(value).map_err(|_| wrong())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| wrong())?, value);
    }
    Ok(headers)
}
