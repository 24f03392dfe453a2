//! Whether this agent can load a server, and how far away that is.

use std::time::{Duration, Instant};

use tokenswarm_common::protocol::Problem;

use super::{models, pilot};
use crate::client::Probe;
use crate::http::connection::Route;
use crate::target;

/// The time to open a TCP connection, to a server that takes this agent's key.
pub(crate) async fn reach(probe: &Probe) -> Result<Duration, Problem> {
    let target = &probe.target;
    if let Err(problem) = models::list(probe).await {
        pilot::confirm_serving(probe, problem).await?;
    }
    let unreachable = |error: std::io::Error| target::unreachable(target, &error);
    let url = target::parse_url(&target.url)?;
    let route = Route::resolve(&url, target)
        .await
        .map_err(unreachable)?
        .without_tls();
    let began = Instant::now();
    route.connect(0).await.map_err(unreachable)?;
    Ok(began.elapsed())
}
