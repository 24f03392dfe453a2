//! One attempt at a cell: spreads the slots over load threads, and merges their reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::nanos;
use tokenswarm_proto::v1::{Health, Interval, Problem, ProblemKind, Recipe, Target, Window};
use tokio::sync::{mpsc, watch};

use super::feed::{Feed, Rows};
use super::sample::{Recorder, Sampler};
use super::stream::Destination;
use super::worker::{self, Orders};
use crate::os::{Cgroup, Throttling};
use crate::prompt::request::Head;
use crate::target::{self, problem};
use crate::wire::connection::Route;

/// The handle on an attempt. Dropping it stops the load.
pub(crate) struct Attempt {
    pub(crate) id: u64,
    orders: watch::Sender<Orders>,
}

/// An attempt that is yet to be prepared.
pub(crate) struct Work {
    recipe: Arc<Recipe>,
    orders: watch::Receiver<Orders>,
}

/// An attempt whose threads have connected.
pub(crate) struct Prepared {
    work: Work,
    feed: Arc<Feed>,
    spans: Recorder,
    threads: Vec<mpsc::UnboundedReceiver<Interval>>,
}

impl Attempt {
    pub(crate) fn new(recipe: Recipe) -> (Self, Work) {
        let (sender, orders) = watch::channel(Orders::default());
        (
            Self {
                id: recipe.attempt,
                orders: sender,
            },
            Work {
                recipe: recipe.into(),
                orders,
            },
        )
    }

    pub(crate) fn start(&self, at: Instant) {
        self.orders.send_modify(|orders| orders.start = Some(at));
    }

    pub(crate) fn window(&self, window: Window) {
        self.orders
            .send_modify(|orders| orders.window = Some(window));
    }

    pub(crate) fn cancel(&self) {
        self.orders.send_modify(|orders| orders.is_cancelled = true);
    }
}

impl Work {
    pub(crate) async fn prepare(self, cores: u32, rows: Option<Rows>) -> Result<Prepared, Problem> {
        let recipe = &self.recipe;
        let mut destinations = BTreeMap::new();
        for (replica, target) in &recipe.targets {
            destinations.insert(*replica, destination(*replica, target).await?);
        }
        let (sampler, spans) = Sampler::new(tracing::Span::current(), recipe.traced_slots);
        let feed = Feed::new(recipe.clone(), destinations, sampler, rows)
            .ok_or_else(|| problem(ProblemKind::Agent, "the recipe is not whole"))?;

        let mut threads = Vec::new();
        for share in feed
            .shares(cores.max(1) as usize, self.orders.clone())
            .await
        {
            let ((reports, receiver), orders, recipe) = (
                mpsc::unbounded_channel(),
                self.orders.clone(),
                recipe.clone(),
            );
            let run = move || {
                worker::run(share, &recipe, orders, &reports)
                    .inspect_err(|error| tracing::error!("a load thread failed: {error}"))
            };
            let spawned = std::thread::Builder::new().name("load".into()).spawn(run);
            spawned.map_err(|error| {
                problem(ProblemKind::Agent, format!("can't start a thread: {error}"))
            })?;
            threads.push(receiver);
        }
        for thread in &mut threads {
            let ready = thread.recv().await.filter(|report| !report.last);
            ready.ok_or_else(|| {
                problem(
                    ProblemKind::Agent,
                    "a load thread could not start; see the agent's log",
                )
            })?;
        }
        Ok(Prepared {
            work: self,
            feed,
            spans,
            threads,
        })
    }
}

async fn destination(replica: u32, target: &Target) -> Result<(Head, Arc<Destination>), Problem> {
    let url = target::completions_url(target)?;
    let route = Route::resolve(&url, &target.ca_certificates)
        .await
        .map_err(|error| target::unreachable(target, &error))?;
    let max_age = match target.connection_max_age_ns {
        _ if !crate::engine::named(&target.engine).keeps_connections() => Duration::ZERO,
        0 => Duration::MAX,
        limit => Duration::from_nanos(limit),
    };
    Ok((
        Head::new(target, &url, &target::headers(target)?),
        Arc::new(Destination {
            replica,
            route,
            max_age,
        }),
    ))
}

impl Prepared {
    /// Sends an interval each second, until all threads have ended.
    pub(crate) async fn report(mut self, send: impl Fn(Interval)) {
        let Work { recipe, mut orders } = self.work;
        let told = orders.wait_for(|orders| orders.window.is_some() || orders.is_cancelled);
        let mut told =
            std::pin::pin!(async { told.await.ok().map(|orders| (*orders, Instant::now())) });
        let (mut window_start, mut is_told) = (None, false);
        let (cgroup, mut served_by_ended) = (Cgroup::own(), 0);
        let mut throttling = cgroup.throttling();
        for index in 0.. {
            let mut interval = Interval {
                attempt: recipe.attempt,
                index,
                slots_served: served_by_ended,
                ..Interval::default()
            };
            let mut health = Health::default();
            let mut live = Vec::new();
            for mut thread in std::mem::take(&mut self.threads) {
                let report = loop {
                    tokio::select! {
                        report = thread.recv() => break report,
                        told = &mut told, if !is_told => {
                            is_told = true;
                            if let Some((Orders { start, window: Some(window), .. }, at)) = told {
                                let begins = start.map(|start| start + Duration::from_secs(window.start_s.into()));
                                health.window_late_ns = begins.map_or(0, |begins| nanos(at.saturating_duration_since(begins)));
                                window_start = Some(window.start_s);
                            }
                        }
                    }
                };
                let mut report = report.unwrap_or_else(|| {
                    health.broken = true;
                    Interval {
                        last: true,
                        ..Interval::default()
                    }
                });
                Merge::merge(&mut interval.series, &report.series);
                Merge::merge(&mut interval.classes, &report.classes);
                interval.records.append(&mut report.records);
                interval.sessions_begun += report.sessions_begun;
                interval.sessions_ended += report.sessions_ended;
                health.merge(&report.health.unwrap_or_default());
                interval.slots_served += report.slots_served;
                if report.last {
                    served_by_ended += report.slots_served;
                } else {
                    live.push(thread);
                }
            }
            self.threads = live;
            health.broken |= self.feed.is_broken.load(Ordering::Relaxed);
            let before = std::mem::replace(&mut throttling, cgroup.throttling());
            if let Some((then, now)) = before
                .zip(throttling)
                .filter(|_| window_start.is_some_and(|start| index >= start))
            {
                let since =
                    |count: fn(Throttling) -> u64| Some(count(now).saturating_sub(count(then)));
                (health.cgroup_periods, health.cgroup_throttled_periods) =
                    (since(|t| t.periods), since(|t| t.throttled));
            }
            scrub(&mut interval, &recipe);
            self.spans.record();
            send(Interval {
                last: self.threads.is_empty(),
                health: Some(health),
                ..interval
            });
            if self.threads.is_empty() {
                return;
            }
        }
    }
}

/// Servers echo keys in their error messages.
fn scrub(interval: &mut Interval, recipe: &Recipe) {
    // The replicas' targets all have the same secrets.
    let Some(target) = recipe.targets.values().next() else {
        return;
    };
    let of_series = interval
        .series
        .values_mut()
        .chain(interval.classes.values_mut())
        .flat_map(|series| {
            let samples = series
                .failures
                .values_mut()
                .map(|failures| &mut failures.sample);
            samples.chain(
                series
                    .last_failure
                    .as_mut()
                    .map(|failure| &mut failure.message),
            )
        });
    let of_records = interval.records.iter_mut().flat_map(|record| {
        [&mut record.id]
            .into_iter()
            .chain(record.failure.as_mut().map(|failure| &mut failure.message))
    });
    of_series
        .chain(of_records)
        .for_each(|text| *text = target::quote(target, text));
}
