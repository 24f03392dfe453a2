//! The request line and the headers.

use bytes::Bytes;
use tokenswarm_common::address::Proxy;
use tokenswarm_common::protocol::Target;
use url::{Position, Url};

/// What all requests to one target begin with.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) target: Target,
    /// Without the length, and the lines that are a session's own.
    pub(super) lines: Bytes,
}

impl Head {
    pub(crate) fn new(target: &Target, url: &Url, headers: &http::HeaderMap) -> Self {
        // A proxy reads a plain request, and only passes on the bytes of one under TLS.
        let reading_proxy = target.proxy.as_ref().filter(|_| url.scheme() == "http");
        let path = match reading_proxy {
            Some(_) => url.as_str(),
            None => &url[Position::BeforePath..],
        };
        let mut lines = format!("POST {path} HTTP/1.1\r\n").into_bytes();
        if let Some(login) = reading_proxy.and_then(Proxy::authorization) {
            lines.extend(format!("proxy-authorization: {}\r\n", login.expose()).bytes());
        }
        if !headers.contains_key("host") {
            let host = &url[Position::BeforeHost..Position::AfterPort];
            lines.extend(format!("host: {host}\r\n").bytes());
        }
        for (name, value) in headers {
            lines.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Self {
            target: target.clone(),
            lines: lines.into(),
        }
    }
}
