//! One replica, and how to speak to it.

use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};
use tokenswarm_proto::v1;

use super::problem::Problem;
use super::zero::{nanos_or_zero, time_unless_zero, unless_zero};
use crate::api::Api;
use crate::redact;

/// A shorter value under a plain name, such as `X-Env: prod`, would blot out ordinary words if it
/// were redacted.
const SHORTEST_UNNAMED_SECRET: usize = 12;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    /// With a scheme, and without a closing `/v1`.
    pub url: String,
    pub api: Api,
    /// None until discovery has found it, unless the user names it.
    pub model: Option<String>,
    /// Likewise.
    pub engine: Option<String>,
    /// The fields that discovery found the server to take.
    pub extensions: Vec<Extension>,
    /// Those that only the agent knows, by their numbers.
    pub newer_extensions: Vec<i32>,
    /// The user's own fields, which are merged into every request and win.
    pub extra_body: Map<String, Value>,
    pub api_key: Option<Secret>,
    pub headers: Vec<Header>,
    /// The header that carries a stable id for each stream.
    pub session_header: Option<String>,
    /// Certificates to trust beside the system's, as PEM.
    pub ca_certificates: Vec<u8>,
    /// An older connection is replaced between requests.
    pub connection_max_age: Option<Duration>,
    /// Pages to add up, in place of the server's own `/metrics`.
    pub metrics_urls: Vec<String>,
}

impl Target {
    /// Replaces the key and the headers' values wherever they stand in the text.
    pub fn redact(&self, text: &str) -> String {
        let secret_headers = self.headers.iter().filter(|header| {
            header.value.expose().len() >= SHORTEST_UNNAMED_SECRET
                || redact::is_secret_name(&header.name)
        });
        let secrets = self
            .api_key
            .iter()
            .chain(secret_headers.map(|header| &header.value));
        redact::known(text, secrets.map(Secret::expose))
    }
}

/// Text that must never be logged or stored. It can't be serialized, and prints as `<redacted>`.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(redact::MARK)
    }
}

/// An HTTP header for every request.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub name: String,
    pub value: Secret,
}

/// A request field beyond those that every server takes. Its name is the field's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Extension {
    IncludeUsage = v1::Extension::IncludeUsage as i32,
    ContinuousUsageStats = v1::Extension::ContinuousUsageStats as i32,
    TimingsPerToken = v1::Extension::TimingsPerToken as i32,
    IgnoreEos = v1::Extension::IgnoreEos as i32,
    MinTokens = v1::Extension::MinTokens as i32,
    CacheSalt = v1::Extension::CacheSalt as i32,
    CachePrompt = v1::Extension::CachePrompt as i32,
    ReturnTokenIds = v1::Extension::ReturnTokenIds as i32,
    /// In place of `max_tokens`.
    MaxCompletionTokens = v1::Extension::MaxCompletionTokens as i32,
}

impl Extension {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(super) fn to_codes(known: &[Self], newer: &[i32]) -> Vec<i32> {
        let known = known.iter().map(|extension| *extension as i32);
        known.chain(newer.iter().copied()).collect()
    }

    pub(super) fn newer_among(codes: &[i32]) -> Vec<i32> {
        codes
            .iter()
            .copied()
            .filter(|code| Self::from_repr(*code).is_none())
            .collect()
    }

    pub(super) fn from_codes(codes: &[i32]) -> Vec<Self> {
        codes.iter().copied().filter_map(Self::from_repr).collect()
    }
}

impl From<Target> for v1::Target {
    fn from(target: Target) -> Self {
        let secret = |secret: Secret| v1::Secret { text: secret.0 };
        let header = |header: Header| v1::Header {
            name: header.name,
            value: Some(secret(header.value)),
        };
        Self {
            url: target.url,
            api: target.api.name().into(),
            completions: target.api == Api::Completions,
            model: target.model.unwrap_or_default(),
            engine: target.engine.unwrap_or_default(),
            extensions: Extension::to_codes(&target.extensions, &target.newer_extensions),
            extra_body: Value::from(target.extra_body).to_string(),
            api_key: target.api_key.map(secret),
            headers: target.headers.into_iter().map(header).collect(),
            session_header: target.session_header.unwrap_or_default(),
            ca_certificates: target.ca_certificates,
            connection_max_age_ns: nanos_or_zero(target.connection_max_age),
            metrics_urls: target.metrics_urls,
        }
    }
}

impl TryFrom<v1::Target> for Target {
    type Error = Problem;

    fn try_from(target: v1::Target) -> Result<Self, Problem> {
        let api = match target.api.as_str() {
            "" if target.completions => Api::Completions,
            "" => Api::Chat,
            name => name
                .parse()
                .map_err(|_| Problem::too_old_for(&format!("--endpoint {name}")))?,
        };
        let header = |header: v1::Header| Header {
            name: header.name,
            value: Secret(header.value.unwrap_or_default().text),
        };
        Ok(Self {
            url: target.url,
            api,
            model: unless_zero(target.model),
            engine: unless_zero(target.engine),
            extensions: Extension::from_codes(&target.extensions),
            newer_extensions: Extension::newer_among(&target.extensions),
            extra_body: serde_json::from_str(&target.extra_body).unwrap_or_default(),
            api_key: target.api_key.map(|key| Secret(key.text)),
            headers: target.headers.into_iter().map(header).collect(),
            session_header: unless_zero(target.session_header),
            ca_certificates: target.ca_certificates,
            connection_max_age: time_unless_zero(target.connection_max_age_ns),
            metrics_urls: target.metrics_urls,
        })
    }
}
