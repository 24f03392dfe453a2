//! Unmeasured HTTP. Like the load, it follows no redirect and uses no proxy but `--proxy`, so a key
//! stays with its host.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use serde_json::Value;
use tokenswarm_common::address;
use tokenswarm_common::protocol::{Problem, Target};
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use url::Url;

use crate::http::connection::{CONNECT_LIMIT, tls_config};
use crate::http::notices::Notices;
use crate::target;

/// The most of an answer that is read. The token ids of a long prompt and a large fleet's metrics
/// both fit.
const ANSWER_LIMIT: usize = 32 * 1024 * 1024;
/// For routes that generate nothing.
pub(crate) const QUICK: Duration = Duration::from_secs(10);

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    /// The body's length after each read, and when that was.
    pub(crate) reads: Vec<(usize, Instant)>,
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

    pub(crate) fn notices(&self) -> Notices {
        Notices::new(self.status, |name| Some(self.header(name)?.to_lowercase()))
    }
}

/// Why a page didn't come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Miss {
    Refused,
    Silent,
}

/// Speaks to one target.
pub(crate) struct Probe {
    pub(crate) target: Target,
    /// As `--allow-target`.
    pub(crate) allowed_targets: Vec<String>,
    headers: HeaderMap,
    /// The server's own URLs that have let a request time out. They aren't asked again.
    silent_urls: Mutex<Vec<String>>,
}

impl Probe {
    pub(crate) fn new(target: Target) -> Result<Self, Problem> {
        let quirks = target.quirks.clone().unwrap_or_default();
        Ok(Self {
            headers: target::headers(&target)?,
            allowed_targets: Vec::new(),
            silent_urls: quirks.silent_urls.into(),
            target,
        })
    }

    /// Empty until it is known.
    pub(crate) fn model(&self) -> &str {
        self.target.model.as_deref().unwrap_or_default()
    }

    pub(crate) fn silent_urls(&self) -> Vec<String> {
        self.silent_urls
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The JSON at a path beside `/v1`, if there is any.
    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        self.page(path).await.ok()?.json()
    }

    /// Whatever is at a path beside `/v1`.
    pub(crate) async fn page(&self, path: &str) -> Result<Answer, Problem> {
        self.aside(format!("{}{path}", self.target.url), None).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Option<Value> {
        let url = format!("{}{path}", self.target.url);
        self.aside(url, Some(body.to_string().into()))
            .await
            .ok()?
            .json()
    }

    pub(crate) fn models_url(&self) -> String {
        address::api_root(&self.target.url) + "/models"
    }

    pub(crate) async fn models(&self) -> Result<Answer, Problem> {
        self.aside(self.models_url(), None).await
    }

    /// Asks one of the server's own routes that generate nothing.
    async fn aside(&self, url: String, body: Option<Vec<u8>>) -> Result<Answer, Problem> {
        if self.silent_urls().contains(&url) {
            return Err(Problem::unreachable(format!("{url} doesn't answer")));
        }
        let request = self.request(target::with_query(&self.target, &url)?, body)?;
        let answer = exchange(self.client_for(request.url(), None)?, request, QUICK).await;
        if answer.as_ref().is_err_and(|error| error.is::<Elapsed>()) {
            self.silent_urls
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(url);
        }
        answer.map_err(|error| target::unreachable(&self.target, error.as_ref()))
    }

    /// A GET of a page of metrics, from one of its name's addresses if given.
    pub(crate) async fn fetch(
        &self,
        url: &str,
        at: Option<SocketAddr>,
        limit: Duration,
    ) -> Result<Answer, Miss> {
        let prepared = target::parse_url(url)
            .and_then(|url| self.request(url, None))
            .and_then(|request| Ok((self.client_for(request.url(), at)?, request)));
        let (client, request) = prepared.map_err(|_| Miss::Refused)?;
        exchange(client, request, limit).await.map_err(|error| {
            if error.is::<Elapsed>() {
                Miss::Silent
            } else {
                Miss::Refused
            }
        })
    }

    /// Whether the agent's operator lets it read a URL that a server names.
    pub(crate) fn may_read(&self, url: &str) -> bool {
        target::parse_url(url).is_ok_and(|url| target::is_allowed(&url, &self.allowed_targets))
    }

    /// A POST to the measured route.
    pub(crate) async fn generate(&self, body: Vec<u8>, limit: Duration) -> Result<Answer, Problem> {
        let request = self.request(target::request_url(&self.target)?, Some(body))?;
        exchange(self.client_for(request.url(), None)?, request, limit)
            .await
            .map_err(|error| target::unreachable(&self.target, error.as_ref()))
    }

    /// A POST if there is a body. Only the target's own host gets the key and the user's headers.
    fn request(&self, url: Url, body: Option<Vec<u8>>) -> Result<reqwest::Request, Problem> {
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
        Ok(request)
    }

    /// Each call has a client and so a connection of its own, so that a balancer shows itself.
    fn client_for(&self, url: &Url, at: Option<SocketAddr>) -> Result<reqwest::Client, Problem> {
        let tls = tls_config(url, &self.target).map_err(|error| {
            Problem::input(format!(
                "--ca-cert or --client-cert holds a bad certificate: {error}"
            ))
        })?;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT)
            .tls_backend_preconfigured(tls);
        if let Some(proxy) = &self.target.proxy {
            let mut through = reqwest::Proxy::all(&proxy.url)
                .map_err(|error| Problem::input(format!("--proxy is wrong: {error}")))?;
            if let Some((name, password)) = proxy
                .login
                .as_ref()
                .and_then(|login| login.expose().split_once(':'))
            {
                through = through.basic_auth(name, password);
            }
            builder = builder.proxy(through);
        }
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
    let mut reads = Vec::new();
    while let Some(piece) = response.chunk().await? {
        body.extend_from_slice(&piece);
        reads.push((body.len(), Instant::now()));
        if body.len() > ANSWER_LIMIT {
            return Err("its answer is over 32 MiB".into());
        }
    }
    Ok(Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body,
        reads,
    })
}
