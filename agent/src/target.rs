//! A target as both the probes and the load address it, so that they take the same route.

use http::{HeaderMap, HeaderName, HeaderValue};
use tokenswarm_common::protocol::{Problem, Target};
use tokenswarm_common::{address, text};
use url::Url;

use crate::api;

/// The most characters of a server's words that are shown or saved.
const LONGEST_QUOTE: usize = 300;
const OUR_HEADERS: [(&str, &str); 4] = [
    (
        "user-agent",
        concat!("tokenswarm/", env!("CARGO_PKG_VERSION")),
    ),
    ("content-type", "application/json"),
    ("accept", "*/*"),
    ("accept-encoding", "identity"),
];

/// Explains a failure to connect.
pub(crate) fn unreachable(target: &Target, error: &(dyn std::error::Error + 'static)) -> Problem {
    let mut root = error;
    while let Some(source) = root.source() {
        root = source;
    }
    let url = &target.url;
    let cause = quote(target, &root.to_string());
    if cause.contains("certificate") {
        return Problem::input(format!(
            "{url} is not trusted: {cause}. Pass its authority's certificate with --ca-cert, and \
             use the name that the certificate holds."
        ));
    }
    let remedy = if cause.contains("handshake") || cause.contains("corrupt message") {
        "Check whether the server speaks https or only http"
    } else {
        "Check the URL and that the server is up; --wait-ready waits for one that is loading"
    };
    Problem::unreachable(format!("can't reach {url}: {cause}. {remedy}."))
}

/// A server's words, made fit to show and to save.
pub(crate) fn quote(target: &Target, words: &str) -> String {
    text::one_line(&target.redact(words), LONGEST_QUOTE)
}

pub(crate) fn parse_url(text: &str) -> Result<Url, Problem> {
    Url::parse(text).map_err(|error| Problem::input(format!("the URL {text} is wrong: {error}")))
}

/// Where the measured requests go.
pub(crate) fn request_url(target: &Target) -> Result<Url, Problem> {
    parse_url(&(address::api_root(&target.url) + api::codec(target.api).route()))
}

/// Ours, then the key, then the user's, which win.
pub(crate) fn headers(target: &Target) -> Result<HeaderMap, Problem> {
    let mut headers = HeaderMap::new();
    let mut set = |name: &str, value: &str| {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::from_str(value))
        else {
            let name = quote(target, name);
            return Err(Problem::input(format!(
                "the header \"{name}\" holds a character that HTTP forbids"
            )));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
        Ok(())
    };
    for (name, value) in OUR_HEADERS {
        set(name, value)?;
    }
    if let Some(key) = &target.api_key {
        let (name, value) = api::codec(target.api).key_header(key.expose());
        set(name, &value)?;
    }
    for header in &target.headers {
        set(&header.name, header.value.expose())?;
    }
    Ok(headers)
}
