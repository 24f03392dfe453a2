//! A target as both the probes and the load address it, so that they take the same route.

use http::{HeaderMap, HeaderName, HeaderValue};
use tokenswarm_common::protocol::{Problem, Secret, Target};
use tokenswarm_common::{address, redact, text};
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

/// The TLS alerts with which a server refuses a client.
const CLIENT_ALERTS: [&str; 6] = [
    "CertificateRequired",
    "BadCertificate",
    "UnknownCA",
    "CertificateUnknown",
    "CertificateExpired",
    "DecryptError",
];
pub(crate) const PROXY_REMEDY: &str =
    "Give the proxy's login as --proxy http://NAME:PASSWORD@HOST:PORT";

/// Its URL, for a message.
pub(crate) fn describe(target: &Target) -> String {
    match &target.proxy {
        Some(proxy) => format!("{} (through {})", target.url, proxy.url),
        None => target.url.clone(),
    }
}

/// Explains a failure to connect.
pub(crate) fn unreachable(target: &Target, error: &(dyn std::error::Error + 'static)) -> Problem {
    let mut root = error;
    while let Some(source) = root.source() {
        root = source;
    }
    let url = &describe(target);
    let cause = quote(target, &root.to_string());
    if CLIENT_ALERTS.iter().any(|alert| cause.contains(alert)) {
        let remedy = match target.client_identity {
            Some(_) => "refused the client certificate",
            None => "wants a client certificate",
        };
        return Problem::input(format!(
            "{url} {remedy} ({cause}). Check --client-cert and --client-key."
        ));
    }
    if cause.contains("proxy authorization required") || cause.contains("HTTP 407") {
        return Problem::input(format!("can't reach {url}: {cause}. {PROXY_REMEDY}."));
    }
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
    quote_without(&target.secrets(), words)
}

pub(crate) fn quote_without(secrets: &[Secret], words: &str) -> String {
    text::one_line(
        &redact::known(words, secrets.iter().map(Secret::expose)),
        LONGEST_QUOTE,
    )
}

/// It is one of these URLs or under one, or there are none.
pub(crate) fn is_allowed(url: &Url, allowed: &[String]) -> bool {
    let is_under = |allowed: &String| {
        url.as_str()
            .strip_prefix(allowed)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    allowed.is_empty() || allowed.iter().any(is_under)
}

pub(crate) fn parse_url(text: &str) -> Result<Url, Problem> {
    Url::parse(text).map_err(|error| Problem::input(format!("the URL {text} is wrong: {error}")))
}

/// Where the measured requests go.
pub(crate) fn request_url(target: &Target) -> Result<Url, Problem> {
    let mut url = usual_request_url(target)?;
    if let Some(route) = target.route() {
        url.set_path(route);
    }
    Ok(url)
}

fn usual_request_url(target: &Target) -> Result<Url, Problem> {
    with_query(
        target,
        &(address::api_root(&target.url) + api::codec(target.api).route()),
    )
}

/// One of the server's own URLs, which all get the user's query.
pub(crate) fn with_query(target: &Target, url: &str) -> Result<Url, Problem> {
    let mut url = parse_url(url)?;
    if let Some(query) = &target.query {
        let own = url.query().map_or(String::new(), |own| format!("{own}&"));
        url.set_query(Some(&(own + query.expose())));
    }
    Ok(url)
}

/// The paths that the user's URL may mean, the likeliest first. None is the usual one, under `/v1`.
pub(crate) fn possible_routes(target: &Target) -> Result<Vec<Option<String>>, Problem> {
    let usual = usual_request_url(target)?.path().to_owned();
    let api_route = api::codec(target.api).route();
    let given = target.given_path.as_str();
    let without_version = parse_url(&(target.url.clone() + api_route))?
        .path()
        .to_owned();
    let ending = given.trim_end_matches('/');
    let paths = if ending.is_empty() || ending.ends_with("/v1") {
        vec![usual.as_str()]
    } else if !ending.ends_with(api_route) {
        vec![&usual, given, &without_version]
    } else if target.query.is_some() || !api::codec(target.api).other_routes().is_empty() {
        vec![given, &usual]
    } else {
        vec![&usual, given]
    };
    let mut others = Vec::new();
    for route in api::codec(target.api).other_routes() {
        others.push(parse_url(&(target.url.clone() + route))?.path().to_owned());
    }
    let mut routes = Vec::new();
    for path in paths.into_iter().chain(others.iter().map(String::as_str)) {
        let route = (path != usual).then(|| path.to_owned());
        if !routes.contains(&route) {
            routes.push(route);
        }
    }
    Ok(routes)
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
    let codec = api::codec(target.api);
    for (name, value) in OUR_HEADERS.iter().chain(codec.headers()) {
        set(name, value)?;
    }
    if let Some(key) = &target.api_key {
        for (name, value) in codec.key_headers(key.expose()) {
            set(name, &value)?;
        }
    }
    for header in &target.headers {
        set(&header.name, header.value.expose())?;
    }
    Ok(headers)
}
