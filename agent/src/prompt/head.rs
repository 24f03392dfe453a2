//! The request line and the headers.

use bytes::Bytes;
use tokenswarm_common::protocol::Target;
use url::{Position, Url};

/// What all requests to one target begin with.
#[derive(Clone)]
pub(crate) struct Head {
    pub(super) target: Target,
    /// Without the length, and the lines that are a session's own.
    pub(super) lines: Bytes,
}

impl Head {
    pub(crate) fn new(target: &Target, url: &Url, headers: &http::HeaderMap) -> Self {
        let mut lines = format!("POST {} HTTP/1.1\r\n", url.path()).into_bytes();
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
