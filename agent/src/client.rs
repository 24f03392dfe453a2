//! Unmeasured HTTP. It follows no redirect and uses no proxy, as the load doesn't, so a key stays with its host.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use serde_json::Value;
use tokenswarm_common::address;
use tokenswarm_proto::v1::{Problem, ProblemKind, Target};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::target::{self, problem};

/// The most of an answer that is read. The token ids of a long prompt and a large fleet's metrics both fit.
const ANSWER_LIMIT: usize = 32 * 1024 * 1024;

const QUICK: Duration = Duration::from_secs(10);

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    /// A 200 proves little, so callers check the shape too.
    pub(crate) fn json(&self) -> Option<Value> {
        serde_json::from_slice(&self.body)
            .ok()
            .filter(|_| self.status == 200)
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

    /// The JSON at a path beside `/v1`, if there is any.
    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        self.fetch(&format!("{}{path}", self.target.url), None)
            .await
            .ok()?
            .json()
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Option<Value> {
        self.send(
            &format!("{}{path}", self.target.url),
            Some(body.to_string()),
            None,
            QUICK,
        )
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

    /// Each call has a connection of its own, so that a balancer shows itself.
    pub(crate) async fn send(
        &self,
        url: &str,
        body: Option<String>,
        at: Option<SocketAddr>,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let url = target::parse_url(url)?;
        let tls = tokenswarm_credentials::client_config(
            &self.target.ca_certificates,
            url.scheme() == "https",
        )
        .map_err(|error| {
            problem(
                ProblemKind::Input,
                format!("--ca-cert holds a bad certificate: {error}"),
            )
        })?;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        if let Some((name, address)) = url.domain().zip(at) {
            builder = builder.resolve(name, address);
        }
        let client = builder.tls_backend_preconfigured(tls).build();
        let client = client.map_err(|error| problem(ProblemKind::Agent, error.to_string()))?;

        let is_target = target::parse_url(&self.target.url)?.origin() == url.origin();
        let mut request = reqwest::Request::new(
            if body.is_some() {
                Method::POST
            } else {
                Method::GET
            },
            url,
        );
        *request.body_mut() = body.map(Into::into);
        if is_target {
            *request.headers_mut() = self.headers.clone();
        }
        exchange(client, request, limit)
            .await
            .map_err(|error| target::unreachable(&self.target, error.as_ref()))
    }
}

/// The time limit covers the body too.
fn exchange(
    client: reqwest::Client,
    request: reqwest::Request,
    limit: Duration,
) -> BoxFuture<'static, Result<Answer, BoxError>> {
    Box::pin(
        ServiceBuilder::new()
            .timeout(limit)
            .and_then(read)
            .map_err(BoxError::from)
            .service(client)
            .oneshot(request),
    )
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
