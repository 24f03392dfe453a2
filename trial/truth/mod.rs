//! The right values. They come from the same servers, by a client and by statistics that share
//! nothing with the product's but the drawing of lengths.

mod client;
mod record;
mod sessions;
pub(crate) mod tenants;

use tokenswarm_common::result::Cell;
use tokenswarm_coordinator::Length;

use crate::deployment::Deployment;
use crate::load::{Kind, TrialLoad};
use client::{Client, Traffic};
pub(crate) use record::{Quantity, Time, Truth};

/// A steady-state load runs for this many times the product's window, and for at least so many requests.
pub(crate) const WINDOWS: f64 = 20.0;
const LEAST_REQUESTS: f64 = 4000.0;
/// So many runs make the mean of an experiment that describes its own run.
const RUNS: usize = 24;
/// Enough to tell a capacity within a few percent.
const CAPACITY_REQUESTS: f64 = 1500.0;

/// Of the experiment that gave this cell.
pub(crate) fn of(deployment: &Deployment, load: &TrialLoad, cell: &Cell) -> Truth {
    let window_s = cell.window_s().unwrap_or(0.0);
    if load.is_steady_state() {
        return steady_state(deployment, load, WINDOWS * window_s);
    }
    let run = |_| {
        let mut client = Client::new(
            deployment,
            Traffic::of(load, cell.context_tokens),
            load.slo(),
        );
        if load.is_warm() {
            client.prime();
        }
        match (&load.kind, load.length) {
            (Kind::Prefill(_), _) => client.whole_run(1),
            (Kind::Stages(_, stages), _) => client.stages(stages.length().as_secs()),
            (Kind::Replay(rows), _) => client.whole_run(rows.len() as u64),
            (_, Length::Requests(count)) => client.whole_run(count),
            (_, Length::Timed { .. }) => client.window(cell.warmup_s.unwrap_or(0.0), window_s),
        }
    };
    Truth::mean(&(0..RUNS).map(run).collect::<Vec<_>>())
}

pub(crate) fn steady_state(deployment: &Deployment, load: &TrialLoad, least_s: f64) -> Truth {
    if let Some(count) = load.sessions() {
        return sessions::steady_state(deployment, count, load.slo(), least_s);
    }
    Client::new(deployment, Traffic::of(load, 0), load.slo()).steady_state(least_s, LEAST_REQUESTS)
}

/// Of one run of a trace.
pub(crate) fn replay(deployment: &Deployment, load: &TrialLoad, rows: usize) -> Truth {
    Client::new(deployment, Traffic::of(load, 0), load.slo()).whole_run(rows as u64)
}

/// The requests a second that the deployment serves with as many open as it will run.
pub(crate) fn capacity(deployment: &Deployment, mix: &str) -> f64 {
    let streams = deployment.engine.running_limit * deployment.replicas as u32;
    let traffic =
        Traffic::of(&TrialLoad::of(Kind::Streams(mix.into(), streams)), 0).without_pauses();
    let truth = Client::new(deployment, traffic, None).steady_state(0.0, CAPACITY_REQUESTS);
    truth.get(Quantity::RequestRate).unwrap_or(0.0)
}

/// From only so many requests.
pub(crate) fn brief(deployment: &Deployment, load: &TrialLoad, requests: f64) -> Truth {
    if let Some(count) = load.sessions() {
        return sessions::steady_state(deployment, count, load.slo(), 0.0);
    }
    Client::new(deployment, Traffic::of(load, 0), load.slo()).steady_state(0.0, requests)
}
