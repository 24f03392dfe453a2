//! Unmeasured HTTP. It follows no redirect and uses no proxy, as the load doesn't, so a key stays
//! with its host.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use serde_json::Value;
use tokenswarm_common::address;
use tokenswarm_common::protocol::{Problem, Target};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use url::Url;

use crate::target;

/// The most of an answer that is read. The token ids of a long prompt and a large fleet's metrics
/// both fit.
const ANSWER_LIMIT: usize = 32 * 1024 * 1024;
/// For routes that generate nothing.
const QUICK: Duration = Duration::from_secs(10);

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    /// A 200 proves little, so callers check the shape too.
    pub(crate) fn json(&self) -> Option<Value> {
        if self.status != 200 {
            return None;
        }
        serde_json::from_slice(&self.body).ok()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Speaks to one target.
pub(crate) struct Probe {
    pub(crate) target: Target,
    headers: HeaderMap,
}

impl Probe {
    pub(crate) fn new(target: Target) -> Result<Self, Problem> {
        Ok(Self {
            headers: target::headers(&target)?,
            target,
        })
    }

    /// Empty until it is known.
    pub(crate) fn model(&self) -> &str {
        self.target.model.as_deref().unwrap_or_default()
    }

    /// The JSON at a path beside `/v1`, if there is any.
    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        let url = format!("{}{path}", self.target.url);
        self.fetch(&url, None).await.ok()?.json()
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Option<Value> {
        let url = format!("{}{path}", self.target.url);
        self.send(&url, Some(body.to_string()), None, QUICK)
            .await
            .ok()?
            .json()
    }

    pub(crate) async fn models(&self) -> Result<Answer, Problem> {
        self.fetch(&(address::api_root(&self.target.url) + "/models"), None)
            .await
    }

    /// A GET, from one of the name's addresses if given.
    pub(crate) async fn fetch(&self, url: &str, at: Option<SocketAddr>) -> Result<Answer, Problem> {
        self.send(url, None, at, QUICK).await
    }

    /// A POST if there is a body. Only the target's own host gets the key and the user's headers.
    pub(crate) async fn send(
        &self,
        url: &str,
        body: Option<String>,
        at: Option<SocketAddr>,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let url = target::parse_url(url)?;
        let client = self.client_for(&url, at)?;
        let is_target = target::parse_url(&self.target.url)?.origin() == url.origin();
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let mut request = reqwest::Request::new(method, url);
        *request.body_mut() = body.map(Into::into);
        if is_target {
            *request.headers_mut() = self.headers.clone();
        }
        exchange(client, request, limit)
            .await
            .map_err(|error| target::unreachable(&self.target, error.as_ref()))
    }

    /// Each call has a client and so a connection of its own, so that a balancer shows itself.
    fn client_for(&self, url: &Url, at: Option<SocketAddr>) -> Result<reqwest::Client, Problem> {
        let tls = tokenswarm_credentials::client_config(
            &self.target.ca_certificates,
            url.scheme() == "https",
        )
        .map_err(|error| Problem::input(format!("--ca-cert holds a bad certificate: {error}")))?;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_backend_preconfigured(tls);
        if let (Some(name), Some(address)) = (url.domain(), at) {
            builder = builder.resolve(name, address);
        }
        builder
            .build()
            .map_err(|error| Problem::agent(error.to_string()))
    }
}

/// The time limit covers the body too.
fn exchange(
    client: reqwest::Client,
    request: reqwest::Request,
    limit: Duration,
) -> BoxFuture<'static, Result<Answer, BoxError>> {
    let service = ServiceBuilder::new()
        .timeout(limit)
        .and_then(read)
        .map_err(BoxError::from)
        .service(client);
    Box::pin(service.oneshot(request))
}

async fn read(mut response: reqwest::Response) -> Result<Answer, BoxError> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        body.extend_from_slice(&piece);
        if body.len() > ANSWER_LIMIT {
            return Err("its answer is over 32 MiB".into());
        }
    }
    Ok(Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body,
    })
}
