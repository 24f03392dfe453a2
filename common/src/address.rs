//! A server's address, however people write it.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::redact;
use crate::secret::Secret;

/// A URL's parameter with one of these endings is no secret, however long.
const PUBLIC_PARAMETERS: [&str; 3] = ["version", "model", "deployment"];
/// How Azure Functions names its key.
const SECRET_PARAMETER: &str = "code";
/// These are taken off a URL in this order, to leave the server's own.
const ROUTE_ENDINGS: [&str; 10] = [
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
    "/v2/rerank",
    "/rerank",
    "/audio/transcriptions",
    "/chat/completions",
    "/completions",
    "/models",
    "/v1",
];

/// A server's `--url`, which may be a whole route.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerUrl {
    /// With a scheme, and without a closing route, `/v1` or slash. [`api_root`] puts `/v1` back.
    pub base: String,
    /// As it was written.
    pub path: String,
    pub query: Option<Secret>,
    /// Tells it from other servers, in results and messages. It holds no secret.
    pub name: String,
}

impl ServerUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = parse(text)?;
        if url.fragment().is_some() {
            return Err("leave out the part from #, or write it as %23".into());
        }
        let without_query = &url[..Position::AfterPath];
        let mut base = without_query.trim_end_matches('/');
        for ending in ROUTE_ENDINGS {
            if base.len() - url.origin().ascii_serialization().len() >= ending.len() {
                base = base.strip_suffix(ending).unwrap_or(base);
            }
        }
        let query = url.query().filter(|query| !query.is_empty());
        let name = match query {
            Some(query) => format!("{without_query}?{}", redacted_query(query)),
            None => base.to_owned(),
        };
        Ok(Self {
            base: base.to_owned(),
            path: url.path().to_owned(),
            query: query.map(Secret::new),
            name,
        })
    }
}

/// An HTTP proxy.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    /// Without a login.
    pub url: String,
    /// As `name:password`.
    pub login: Option<Secret>,
}

impl Proxy {
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = with_scheme(text)?;
        if url.scheme() != "http" || !matches!(&url[Position::BeforePath..], "/") {
            return Err("write it like http://proxy:3128; it is used for https too".into());
        }
        let login = has_login(&url).then(|| {
            let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            Secret::new(percent_decode_str(&encoded).decode_utf8_lossy())
        });
        Ok(Self {
            url: url.origin().ascii_serialization(),
            login,
        })
    }

    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<Secret> {
        let login = self.login.as_ref()?.expose();
        Some(Secret::new(format!(
            "Basic {}",
            BASE64_STANDARD.encode(login)
        )))
    }

    /// Its login in each form that a proxy may echo.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let password = self
            .login
            .as_ref()
            .and_then(|login| login.expose().split_once(':'))
            .map(|(_, password)| Secret::new(password));
        [self.authorization(), self.login.clone(), password]
            .into_iter()
            .flatten()
    }
}

/// The secret in one `name=value` of a query. A lone word may be a key too.
fn secret_in(parameter: &str) -> Option<&str> {
    let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
    let name = name.to_lowercase();
    let is_public = PUBLIC_PARAMETERS
        .iter()
        .any(|ending| name.ends_with(ending));
    let is_secret = name == SECRET_PARAMETER || redact::may_be_secret(&name, value);
    (is_secret && !is_public && !value.is_empty()).then_some(value)
}

fn redacted_query(query: &str) -> String {
    let redacted = |parameter: &str| match secret_in(parameter) {
        Some(secret) => [&parameter[..parameter.len() - secret.len()], redact::MARK].concat(),
        None => parameter.to_owned(),
    };
    query.split('&').map(redacted).collect::<Vec<_>>().join("&")
}

/// Each as it is sent, and decoded.
pub(crate) fn secrets_in_query(query: &Secret) -> impl Iterator<Item = Secret> {
    let secrets = query.expose().split('&').filter_map(secret_in);
    secrets.flat_map(|secret| {
        [
            Secret::new(secret),
            Secret::new(percent_decode_str(secret).decode_utf8_lossy()),
        ]
    })
}

/// A URL as it was written, with the mark in place of its login and of its query's secrets.
pub fn redacted(url: &str) -> String {
    let (before, query) = match url.split_once('?') {
        Some((before, query)) => (before, format!("?{}", redacted_query(query))),
        None => (url, String::new()),
    };
    let host_at = before.find("://").map_or(0, |scheme| scheme + "://".len());
    let (scheme, rest) = before.split_at(host_at);
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rfind('@') {
        Some(at) => format!("{scheme}{}{}{query}", redact::MARK, &rest[at..]),
        None => format!("{before}{query}"),
    }
}

/// The URL of a page of metrics; a bare host and port mean its `/metrics`.
pub fn metrics_url(text: &str) -> Result<String, String> {
    let mut url = parse(text)?;
    if url.path() == "/" {
        url.set_path("/metrics");
    }
    // It is never sent, and may hold a secret.
    url.set_fragment(None);
    Ok(url.into())
}

/// A worker's name, the same whether a list, a reply or the URL of its metrics gives it. It is a
/// server's text, so it is cut short.
pub fn worker_name(text: &str) -> String {
    const LONGEST: usize = 100;
    let place = match text.split_once("://") {
        Some((_, rest)) => {
            let rest = rest.split(['?', '#']).next().unwrap_or_default();
            // A router marks a data-parallel rank with `@0`, and a login has the same sign.
            match rest.split_once('@') {
                Some((_, host)) if host.parse::<u32>().is_err() => host,
                _ => rest,
            }
        }
        None => text,
    };
    let place = place.trim().trim_end_matches('/');
    let place = ["/v1/metrics", "/metrics"]
        .iter()
        .find_map(|page| place.strip_suffix(page))
        .unwrap_or(place);
    crate::text::one_line(&place.to_lowercase(), LONGEST)
}

/// Where the OpenAI routes are: under `/v1`, unless the path names a version itself, as
/// `/v1beta/openai` does.
pub fn api_root(base: &str) -> String {
    let is_version = |part: &str| {
        part.strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(char::is_numeric))
    };
    let mut path = base
        .rsplit('/')
        .take(base.matches('/').count().saturating_sub(2));
    let last = path.next().unwrap_or_default();
    let versioned = is_version(last) || (last == "openai" && path.next().is_some_and(is_version));
    if versioned {
        base.to_owned()
    } else {
        format!("{base}/v1")
    }
}

/// Whether the URL means another server on each host.
pub fn is_loopback(url: &str) -> bool {
    let local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => local(address.into()),
        Some(Host::Ipv6(address)) => local(address.into()),
        None => false,
    })
}

fn with_scheme(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let is_slip = |scheme: &str| {
        text.to_lowercase()
            .strip_prefix(scheme)
            .is_some_and(|rest| {
                rest.starts_with('/')
                    || rest.starts_with(':')
                        && !rest[1..].starts_with(|next: char| next.is_ascii_digit())
            })
    };
    if !text.contains("://") && ["http", "https"].into_iter().any(is_slip) {
        return Err("its scheme needs a colon and two slashes, as in http://host:8000".into());
    }
    let whole = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    };
    Url::parse(&whole).map_err(|error| format!("{error}; write it like http://host:8000"))
}

fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn parse(text: &str) -> Result<Url, String> {
    let url = with_scheme(text)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the scheme must be http or https".into());
    }
    if has_login(&url) {
        return Err(
            "URLs are saved in results, so pass a login with --header 'Authorization: Basic …'"
                .into(),
        );
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn base_url(text: &str) -> Result<String, String> {
        ServerUrl::parse(text).map(|url| url.base)
    }

    #[test]
    fn a_query_is_sent_whole_and_named_without_its_secrets() {
        let query =
            "api-version=2024-12-01-preview&key=a%2Bb1&code=x1y2&tenant=0123456789abcdef&n=2";
        let url = ServerUrl::parse(&format!("https://cloud/d/m/chat/completions?{query}")).unwrap();
        assert_eq!(url.query.unwrap().expose(), query);
        assert_eq!(
            url.name,
            "https://cloud/d/m/chat/completions?api-version=2024-12-01-preview&key=<redacted>&code=<redacted>&tenant=<redacted>&n=2"
        );
    }

    #[test]
    fn a_proxys_login_is_decoded_and_kept_apart() {
        // The example of RFC 7617.
        let text = "Aladdin:open%20sesame@proxy:3128";
        let proxy = Proxy::parse(text).unwrap();
        assert_eq!(proxy.url, "http://proxy:3128");
        assert_eq!(
            proxy.authorization().unwrap().expose(),
            "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="
        );
        assert_eq!(redacted(text), "<redacted>@proxy:3128");
    }

    #[test]
    fn every_spelling_names_the_same_server() {
        for text in [
            "gpu:8000",
            "http://gpu:8000/",
            "GPU:8000/v1",
            "http://gpu:8000/v1/chat/completions ",
        ] {
            assert_eq!(base_url(text).as_deref(), Ok("http://gpu:8000"), "{text}");
        }
        assert_eq!(base_url("v1").as_deref(), Ok("http://v1"));
    }

    #[test]
    fn a_path_is_kept() {
        for (text, root) in [
            ("https://gateway/llm/v1/", "https://gateway/llm/v1"),
            (
                "https://gateway/v1beta/openai/",
                "https://gateway/v1beta/openai",
            ),
            ("https://gateway/api/v4", "https://gateway/api/v4"),
            ("v100:8000", "http://v100:8000/v1"),
        ] {
            assert_eq!(api_root(&base_url(text).unwrap()), root);
        }
    }

    #[test]
    fn what_is_no_server_is_refused() {
        for text in [
            "",
            "ftp://gpu",
            "gpu:99999",
            "http://me:pass@gpu",
            "gpu/v1#key",
            "two words",
        ] {
            assert!(base_url(text).is_err(), "{text}");
        }
    }
}
