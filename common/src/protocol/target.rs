//! One replica, and how to speak to it.

use std::time::Duration;

use serde_json::{Map, Value};
use tokenswarm_proto::v1::{self, Quirks};

use super::problem::Problem;
use super::zero::{nanos_or_zero, time_unless_zero, unless_zero};
use crate::address::{self, Proxy, ServerUrl};
use crate::api::{Api, Task};
use crate::redact;
use crate::secret::Secret;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    /// With a scheme, and without a closing `/v1`.
    pub url: String,
    /// The path as the user wrote it, which may be the whole route.
    pub given_path: String,
    /// For every request under the URL.
    pub query: Option<Secret>,
    pub proxy: Option<Proxy>,
    pub client_identity: Option<ClientIdentity>,
    /// None until discovery has found them.
    pub quirks: Option<Quirks>,
    pub api: Api,
    /// The user asks for whole replies.
    pub no_stream: bool,
    /// None until discovery has found it, unless the user names it.
    pub model: Option<String>,
    /// None until discovery has found it, unless the user names it.
    pub engine: Option<String>,
    /// The fields that discovery found the server to take.
    pub extensions: Vec<Extension>,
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
    /// The workers' pages, in place of the server's own `/metrics`.
    pub metrics_urls: Vec<String>,
    pub prefill_metrics_urls: Vec<String>,
    /// The reply's header that names its worker, beside those of known routers.
    pub worker_header: Option<String>,
    /// Metrics are also read at the addresses that a router lists.
    pub discovers_workers: bool,
    /// Discovery is to find the switch that turns the model's thinking on, or off.
    pub thinking: Option<bool>,
    /// By the classes of the run's mix. It is empty unless one has any.
    pub tenants: Vec<Tenant>,
}

/// What one class sends in place of the run's key, and over the run's headers and fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenant {
    pub api_key: Option<Secret>,
    pub headers: Vec<Header>,
    pub extra_body: Map<String, Value>,
}

impl Target {
    /// For that class's requests.
    pub fn of_tenant(&self, tenant: &Tenant) -> Self {
        let mut target = Self {
            tenants: Vec::new(),
            ..self.clone()
        };
        target.api_key = tenant.api_key.clone().or(target.api_key);
        target.headers.extend_from_slice(&tenant.headers);
        lay_over(&mut target.extra_body, &tenant.extra_body);
        target
    }

    /// The same settings, for the server at this URL.
    pub fn at(&self, url: &ServerUrl) -> Self {
        Self {
            url: url.base.clone(),
            given_path: url.path.clone(),
            query: url.query.clone(),
            ..self.clone()
        }
    }

    /// The smallest cap on output that the server takes.
    pub fn least_output(&self) -> u32 {
        self.quirks
            .as_ref()
            .and_then(|quirks| quirks.least_output)
            .unwrap_or(1)
    }

    /// The path of the measured requests, if it isn't the API's usual one.
    pub fn route(&self) -> Option<&str> {
        self.quirks.as_ref()?.route.as_deref()
    }

    /// The path at which a router lists its workers.
    pub fn worker_list(&self) -> Option<&str> {
        self.quirks.as_ref()?.worker_list.as_deref()
    }

    /// The fields that do as `--thinking` asks, once discovery has found them.
    pub fn thinking_switch(&self) -> Option<Value> {
        serde_json::from_str(self.quirks.as_ref()?.thinking_switch.as_ref()?).ok()
    }

    /// By `--thinking`, or by a switch among the user's fields, whether or not that is in its right place.
    pub fn turns_thinking_off(&self) -> bool {
        let body = Value::from(self.extra_body.clone());
        let is_off = |fields: &Value| {
            ["enable_thinking", "thinking", "think"]
                .iter()
                .any(|name| fields[name] == false)
        };
        self.thinking == Some(false)
            || [
                &body,
                &body["chat_template_kwargs"],
                &body["extra_body"],
                &body["extra_body"]["chat_template_kwargs"],
            ]
            .into_iter()
            .any(is_off)
            || body["reasoning_effort"] == "none"
            || body["reasoning"]["effort"] == "none"
            || body["thinking"]["type"] == "disabled"
    }

    /// The pages of metrics that the user named.
    pub fn named_pages(&self) -> impl Iterator<Item = &String> {
        self.metrics_urls.iter().chain(&self.prefill_metrics_urls)
    }

    /// Each reply comes in one piece, so it has no first token.
    pub fn has_whole_replies(&self) -> bool {
        self.no_stream
            || self.api.task() == Task::Pool
            || self
                .quirks
                .as_ref()
                .is_some_and(|quirks| quirks.never_streams)
    }

    /// Replaces its secrets wherever they stand in the text.
    pub fn redact(&self, text: &str) -> String {
        redact::known(text, self.secrets().iter().map(Secret::expose))
    }

    /// The key, and those in the headers, the URLs and the user's fields.
    pub fn secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::from_iter(self.api_key.clone());
        for header in &self.headers {
            if redact::may_be_secret(&header.name, header.value.expose()) {
                secrets.push(header.value.clone());
            }
        }
        secrets.extend(self.query.iter().flat_map(address::secrets_in_query));
        secrets.extend(self.proxy.iter().flat_map(Proxy::secrets));
        for url in self.named_pages() {
            if let Some((_, query)) = url.split_once('?') {
                secrets.extend(address::secrets_in_query(&Secret::new(query)));
            }
        }
        secrets.extend(
            redact::secrets_in(&self.extra_body.clone().into())
                .into_iter()
                .map(Secret::new),
        );
        for tenant in &self.tenants {
            secrets.extend(Self::default().of_tenant(tenant).secrets());
        }
        secrets
    }
}

/// Objects under one name are merged, so that a class's `nvext.priority` leaves the run's other `nvext` fields.
fn lay_over(fields: &mut Map<String, Value>, others: &Map<String, Value>) {
    for (name, other) in others {
        match (fields.get_mut(name), other) {
            (Some(Value::Object(fields)), Value::Object(others)) => lay_over(fields, others),
            _ => drop(fields.insert(name.clone(), other.clone())),
        }
    }
}

/// What is shown to a server that asks for mutual TLS, as PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientIdentity {
    pub certificates: Vec<u8>,
    pub key: Secret,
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
    Store = v1::Extension::Store as i32,
    CacheControl = v1::Extension::CacheControl as i32,
    EncodingFormat = v1::Extension::EncodingFormat as i32,
    /// In place of `documents`.
    Texts = v1::Extension::Texts as i32,
    /// Has Dynamo name the worker in each reply.
    Nvext = v1::Extension::Nvext as i32,
}

impl Extension {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(super) fn to_codes(extensions: &[Self]) -> Vec<i32> {
        extensions
            .iter()
            .map(|extension| *extension as i32)
            .collect()
    }

    pub(super) fn from_codes(codes: &[i32]) -> Vec<Self> {
        codes.iter().copied().filter_map(Self::from_repr).collect()
    }
}

impl From<Target> for v1::Target {
    fn from(target: Target) -> Self {
        let secret = |secret: Secret| v1::Secret {
            text: secret.expose().into(),
        };
        let header = |header: Header| v1::Header {
            name: header.name,
            value: Some(secret(header.value)),
        };
        let tenant = |tenant: Tenant| v1::Tenant {
            api_key: tenant.api_key.map(secret),
            headers: tenant.headers.into_iter().map(header).collect(),
            extra_body: Value::from(tenant.extra_body).to_string(),
        };
        let (proxy, proxy_login) = target.proxy.map(|proxy| (proxy.url, proxy.login)).unzip();
        let (client_certificates, client_key) = target
            .client_identity
            .map(|identity| (identity.certificates, identity.key))
            .unzip();
        Self {
            url: target.url,
            api: target.api.name().into(),
            given_path: target.given_path,
            no_stream: target.no_stream,
            query: target.query.map(secret),
            proxy: proxy.unwrap_or_default(),
            proxy_login: proxy_login.flatten().map(secret),
            client_certificates: client_certificates.unwrap_or_default(),
            client_key: client_key.map(secret),
            quirks: target.quirks,
            model: target.model.unwrap_or_default(),
            engine: target.engine.unwrap_or_default(),
            extensions: Extension::to_codes(&target.extensions),
            extra_body: Value::from(target.extra_body).to_string(),
            api_key: target.api_key.map(secret),
            headers: target.headers.into_iter().map(header).collect(),
            session_header: target.session_header.unwrap_or_default(),
            ca_certificates: target.ca_certificates,
            connection_max_age_ns: nanos_or_zero(target.connection_max_age),
            prefill_metrics_urls: target.prefill_metrics_urls,
            worker_header: target.worker_header.unwrap_or_default(),
            discovers_workers: target.discovers_workers,
            thinking: target.thinking,
            tenants: target.tenants.into_iter().map(tenant).collect(),
            metrics_urls: target.metrics_urls,
        }
    }
}

impl TryFrom<v1::Target> for Target {
    type Error = Problem;

    fn try_from(target: v1::Target) -> Result<Self, Problem> {
        let api = target
            .api
            .parse()
            .map_err(|_| Problem::unreadable("the --endpoint"))?;
        let secret = |secret: v1::Secret| Secret::new(secret.text);
        let header = |header: v1::Header| Header {
            name: header.name,
            value: secret(header.value.unwrap_or_default()),
        };
        let tenant = |tenant: v1::Tenant| Tenant {
            api_key: tenant.api_key.map(secret),
            headers: tenant.headers.into_iter().map(header).collect(),
            extra_body: serde_json::from_str(&tenant.extra_body).unwrap_or_default(),
        };
        Ok(Self {
            url: target.url,
            given_path: target.given_path,
            no_stream: target.no_stream,
            query: target.query.map(secret),
            proxy: unless_zero(target.proxy).map(|url| Proxy {
                url,
                login: target.proxy_login.map(secret),
            }),
            client_identity: target.client_key.map(|key| ClientIdentity {
                certificates: target.client_certificates,
                key: secret(key),
            }),
            quirks: target.quirks,
            api,
            model: unless_zero(target.model),
            engine: unless_zero(target.engine),
            extensions: Extension::from_codes(&target.extensions),
            extra_body: serde_json::from_str(&target.extra_body).unwrap_or_default(),
            api_key: target.api_key.map(secret),
            headers: target.headers.into_iter().map(header).collect(),
            session_header: unless_zero(target.session_header),
            ca_certificates: target.ca_certificates,
            connection_max_age: time_unless_zero(target.connection_max_age_ns),
            prefill_metrics_urls: target.prefill_metrics_urls,
            worker_header: unless_zero(target.worker_header),
            discovers_workers: target.discovers_workers,
            thinking: target.thinking,
            tenants: target.tenants.into_iter().map(tenant).collect(),
            metrics_urls: target.metrics_urls,
        })
    }
}
