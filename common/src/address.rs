//! A server's address, however people write it.

use std::net::IpAddr;

use url::{Host, Url};

/// Gives the URL a scheme and takes off a closing route, `/v1` or slash. `/v1` is put back by [`api_root`].
pub fn base_url(text: &str) -> Result<String, String> {
    let url = parse(text)?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err(
            "leave out the part from ? or #, and pass a key with --api-key or --header".into(),
        );
    }
    let mut base = url.as_str().trim_end_matches('/');
    for ending in ["/chat/completions", "/completions", "/models", "/v1"] {
        if base.len() - url.origin().ascii_serialization().len() >= ending.len() {
            base = base.strip_suffix(ending).unwrap_or(base);
        }
    }
    Ok(base.to_owned())
}

/// The URL of a page of metrics; a bare host and port mean its `/metrics`.
pub fn metrics_url(text: &str) -> Result<String, String> {
    let mut url = parse(text)?;
    if url.path() == "/" {
        url.set_path("/metrics");
    }
    Ok(url.into())
}

/// Where the OpenAI routes are: under `/v1`, unless the path names a version itself, as `/v1beta/openai` does.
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

fn parse(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let whole = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    };
    let url =
        Url::parse(&whole).map_err(|error| format!("{error}; write it like http://host:8000"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the scheme must be http or https".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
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
            "gpu/v1?key=1",
            "two words",
        ] {
            assert!(base_url(text).is_err(), "{text}");
        }
    }
}
