//! Fetches pages of metrics, from every address of their names.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokenswarm_common::address;

use crate::client::{Answer, Miss, Probe};
use crate::http::connection::Route;
use crate::target;

/// Each is read as it comes, so this bounds the memory too.
const AT_ONCE: usize = 64;

pub(super) struct Fetched<T> {
    /// Without secrets.
    pub(super) url: String,
    /// Tells the addresses of one name apart.
    pub(super) address: String,
    pub(super) page: Result<T, Miss>,
}

/// In the order of the URLs. A name that can't be looked up is one silent page.
pub(super) async fn fetch<T>(
    probe: &Probe,
    urls: &[String],
    limit: Duration,
    read: impl Fn(&Answer) -> T,
) -> Vec<Fetched<T>> {
    let mut places = Vec::new();
    for url in urls {
        places.extend(
            addresses(probe, url)
                .await
                .into_iter()
                .map(|at| (url.clone(), at)),
        );
    }
    let read = &read;
    let fetch_one = |(url, at): (String, Option<SocketAddr>)| async move {
        let answer = probe.fetch(&url, at, limit).await;
        Fetched {
            url: address::redacted(&url),
            address: target::quote(&probe.target, &name(&url, at)),
            page: answer.map(|answer| read(&answer)),
        }
    };
    stream::iter(places)
        .map(fetch_one)
        .buffered(AT_ONCE)
        .collect()
        .await
}

/// None leaves the lookup to the client, or to its proxy.
async fn addresses(probe: &Probe, url: &str) -> Vec<Option<SocketAddr>> {
    if probe.target.proxy.is_none()
        && let Ok(url) = target::parse_url(url)
        && let Ok(route) = Route::resolve(&url, &probe.target).await
    {
        return route.servers().into_iter().map(Some).collect();
    }
    vec![None]
}

fn name(url: &str, at: Option<SocketAddr>) -> String {
    match (at, target::parse_url(url)) {
        (Some(at), Ok(url)) => address::worker_name(&format!("http://{at}{}", url.path())),
        _ => address::worker_name(url),
    }
}
