//! One attempt at a cell: spreads the slots over load threads, and passes the coordinator's orders
//! on to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenswarm_common::protocol::{Assignment, Problem, Target, Window};
use tokio::sync::{mpsc, watch};

use super::feed::{Feed, Replica, Rows};
use super::reporter::Reporter;
use super::sample::Sampler;
use super::stream::Destination;
use super::thread::Report;
use super::worker::{self, Orders, Share};
use crate::http::connection::Route;
use crate::prompt::head::Head;
use crate::prompt::own_text::OwnText;
use crate::reply::Expected;
use crate::{engine, target};

/// The handle on an attempt. Dropping it stops the load.
pub(crate) struct Attempt {
    pub(crate) id: u64,
    orders: watch::Sender<Orders>,
}

/// An attempt that is yet to be prepared.
pub(crate) struct Work {
    assignment: Arc<Assignment>,
    orders: watch::Receiver<Orders>,
}

impl Attempt {
    pub(crate) fn new(assignment: Assignment) -> (Self, Work) {
        let (sender, receiver) = watch::channel(Orders::default());
        let attempt = Self {
            id: assignment.attempt,
            orders: sender,
        };
        (
            attempt,
            Work {
                assignment: assignment.into(),
                orders: receiver,
            },
        )
    }

    pub(crate) fn start(&self, at: Instant) {
        self.orders.send_modify(|orders| orders.start = Some(at));
    }

    pub(crate) fn set_window(&self, window: Window) {
        self.orders
            .send_modify(|orders| orders.window = Some(window));
    }

    pub(crate) fn cancel(&self) {
        self.orders.send_modify(|orders| orders.is_cancelled = true);
    }
}

impl Work {
    /// Returns once every thread has its first sessions and has connected.
    pub(crate) async fn prepare(
        self,
        cores: u32,
        rows: Option<Rows>,
        text: Option<Arc<OwnText>>,
    ) -> Result<Reporter, Problem> {
        let mut replicas = BTreeMap::new();
        for (number, target) in &self.assignment.targets {
            replicas.insert(*number, resolve(*number, target).await?);
        }
        let (sampler, spans) = Sampler::new(
            tracing::Span::current(),
            self.assignment.recipe.traced_slots,
        );
        let feed = Feed::new(self.assignment.clone(), replicas, sampler, rows, text);

        let mut threads = Vec::new();
        for share in feed
            .shares(cores.max(1) as usize, self.orders.clone())
            .await
        {
            threads.push(self.spawn_thread(share)?);
        }
        for thread in &mut threads {
            let is_ready = thread
                .recv()
                .await
                .is_some_and(|report| !report.interval.last);
            if !is_ready {
                return Err(Problem::agent(
                    "a load thread could not start; see the agent's log",
                ));
            }
        }
        Ok(Reporter::new(
            self.assignment,
            self.orders,
            feed,
            spans,
            threads,
        ))
    }

    /// Returns where the thread's reports come.
    fn spawn_thread(&self, share: Share) -> Result<mpsc::UnboundedReceiver<Report>, Problem> {
        let (reports, receiver) = mpsc::unbounded_channel();
        let orders = self.orders.clone();
        let assignment = self.assignment.clone();
        let run = move || {
            if let Err(error) = worker::run(share, &assignment.recipe, orders, &reports) {
                tracing::error!("a load thread failed: {error}");
            }
        };
        std::thread::Builder::new()
            .name("load".into())
            .spawn(run)
            .map_err(|error| Problem::agent(format!("can't start a thread: {error}")))?;
        Ok(receiver)
    }
}

async fn resolve(number: u32, target: &Target) -> Result<Replica, Problem> {
    let url = target::request_url(target)?;
    let route = Route::resolve(&url, target)
        .await
        .map_err(|error| target::unreachable(target, &error))?;
    route.follow_name();
    let max_age = if engine::of(target).keeps_connections() {
        target.connection_max_age.unwrap_or(Duration::MAX)
    } else {
        Duration::ZERO
    };
    let head = |target: &Target| Ok(Arc::new(Head::new(target, &url, &target::headers(target)?)));
    Ok(Replica {
        head: head(target)?,
        class_heads: target
            .tenants
            .iter()
            .map(|tenant| head(&target.of_tenant(tenant)))
            .collect::<Result<_, Problem>>()?,
        destination: Arc::new(Destination {
            replica: number,
            expected: Expected::of(target, 0),
            route,
            worker_header: target.worker_header.as_deref().map(Into::into),
            max_age,
            keeps_connections: false.into(),
        }),
    })
}
