//! A run's live figures, for Prometheus.

mod families;
mod page;
mod totals;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use totals::Totals;

use crate::fleet::Fleet;
use crate::progress::Progress;

/// A scraper that takes longer is cut off.
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);
/// After running out of files, accepting again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Gathers a run's news, and serves it at `/metrics`.
#[derive(Clone, Default)]
pub struct Live(Arc<Mutex<Totals>>);

impl Live {
    /// Returns the address that it listens on.
    pub async fn serve(&self, address: SocketAddr, fleet: &Fleet) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        tokio::spawn(self.clone().accept(listener, fleet.clone()));
        Ok(address)
    }

    /// Takes in what is new.
    pub fn observe(&self, progress: Progress) {
        self.totals().add(progress);
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn accept(self, listener: TcpListener, fleet: Fleet) {
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(self.answer(&request, &fleet)))
        });
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let serving = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(tokio::time::timeout(SCRAPE_LIMIT, serving));
        }
    }

    fn answer<B>(&self, request: &Request<B>, fleet: &Fleet) -> Response<String> {
        if request.uri().path() != "/metrics" {
            let mut response = Response::new("The figures are at /metrics.\n".into());
            *response.status_mut() = StatusCode::NOT_FOUND;
            return response;
        }
        let present: Vec<_> = fleet
            .members()
            .iter()
            .map(|member| member.info.name.clone())
            .collect();
        let mut response = Response::new(families::render(&self.totals(), &present));
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(page::CONTENT_TYPE));
        response
    }
}
