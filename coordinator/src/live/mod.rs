//! A run's live figures, for Prometheus.

mod page;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokenswarm_common::result::{Cell, Status};
use tokenswarm_common::tally::Merge;
use tokenswarm_proto::v1::{Health, Second, Series};
use tokio::net::TcpListener;

use crate::fleet::Fleet;
use crate::progress::Progress;

/// All that the cells' agents have sent since this process started, merged.
#[derive(Default)]
struct Totals {
    cell: Option<Cell>,
    cells: BTreeMap<Status, u64>,
    /// Without its seconds.
    series: Series,
    agents: BTreeMap<String, (Second, Health, u64)>,
}

/// Gathers a run's news, and serves it at `/metrics`.
#[derive(Clone, Default)]
pub struct Live(Arc<Mutex<Totals>>);

impl Live {
    /// Returns the address that it listens on.
    pub async fn serve(&self, address: SocketAddr, fleet: &Fleet) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let (live, fleet) = (self.clone(), fleet.clone());
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(live.answer(&request, &fleet)))
        });
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let serving = http1::Builder::new()
                            .keep_alive(false)
                            .serve_connection(TokioIo::new(stream), service.clone());
                        tokio::spawn(tokio::time::timeout(Duration::from_secs(10), serving));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        });
        Ok(address)
    }

    /// Takes in what is new.
    pub fn observe(&self, progress: Progress) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match progress {
            Progress::Planned { run, .. } | Progress::Ended { run, .. } => {
                (totals.cell, totals.cells) = (None, BTreeMap::new());
                run.cells
                    .iter()
                    .for_each(|cell| *totals.cells.entry(cell.status).or_default() += 1);
            }
            Progress::Began { cell, .. } => totals.cell = Some(cell.clone()),
            Progress::Interval { agent, interval } => {
                let mut series = Series::total(interval.series.values());
                let (sum, health, late_chunks) = totals.agents.entry(agent.into()).or_default();
                sum.merge(&Second::total(std::mem::take(&mut series.seconds).values()));
                *late_chunks += series.counts.map_or(0, |counts| counts.late_chunks);
                health.lag = None;
                health.merge(&interval.health.clone().unwrap_or_default());
                totals.series.merge(&series);
            }
            Progress::Stage(_) | Progress::Speed(_) => {}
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
            .map(|member| member.hello.name.clone())
            .collect();
        let mut response = Response::new(page::render(
            &self.0.lock().unwrap_or_else(PoisonError::into_inner),
            &present,
        ));
        response.headers_mut().insert(
            "content-type",
            hyper::header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        response
    }
}
