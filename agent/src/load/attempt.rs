//! One attempt at a cell: spreads the slots over load threads, and merges their reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::nanos;
use tokenswarm_proto::v1::{Health, Interval, Problem, ProblemKind, Recipe, Target, Window};
use tokio::sync::{mpsc, watch};

use super::sample::{Recorder, Sampler};
use super::slot::{Destination, Slot, Source};
use super::thread::{self, Limits, Orders};
use crate::os::{Cgroup, Throttling};
use crate::prompt::request::{Head, Requests};
use crate::target::{self, problem};
use crate::wire::connection::Route;

/// One more thread is started for this many streams, as far as there are cores.
const STREAMS_A_THREAD: usize = 256;

/// The handle on an attempt. Dropping it stops the load.
pub(crate) struct Attempt {
    pub(crate) id: u64,
    orders: watch::Sender<Orders>,
}

/// An attempt that is yet to be prepared.
pub(crate) struct Work {
    recipe: Recipe,
    orders: watch::Receiver<Orders>,
}

/// An attempt whose threads have connected.
pub(crate) struct Prepared {
    work: Work,
    spans: Recorder,
    threads: Vec<mpsc::UnboundedReceiver<Interval>>,
}

impl Attempt {
    pub(crate) fn new(recipe: Recipe) -> (Self, Work) {
        let (sender, orders) = watch::channel(Orders::default());
        (Self { id: recipe.attempt, orders: sender }, Work { recipe, orders })
    }

    pub(crate) fn start(&self, at: Instant) {
        self.orders.send_modify(|orders| orders.start = Some(at));
    }

    pub(crate) fn window(&self, window: Window) {
        self.orders.send_modify(|orders| orders.window = Some(window));
    }

    pub(crate) fn cancel(&self) {
        self.orders.send_modify(|orders| orders.is_cancelled = true);
    }
}

impl Work {
    pub(crate) async fn prepare(self, cores: u32) -> Result<Prepared, Problem> {
        let recipe = &self.recipe;
        let mut destinations = BTreeMap::new();
        for (replica, target) in &recipe.targets {
            destinations.insert(*replica, destination(*replica, target).await?);
        }
        let (ours, (sampler, spans)) = (recipe.clone(), Sampler::new(tracing::Span::current(), recipe.traced_slots));
        let slots = tokio::task::spawn_blocking(move || slots(&ours, &destinations, &sampler)).await;
        let slots = slots.ok().flatten().ok_or_else(|| problem(ProblemKind::Agent, "the recipe is not whole"))?;

        let count = slots.len().div_ceil(STREAMS_A_THREAD).clamp(1, cores.max(1) as usize);
        let mut shares: Vec<Vec<Slot>> = (0..count).map(|_| Vec::new()).collect();
        slots.into_iter().enumerate().for_each(|(index, slot)| shares[index % count].push(slot));
        let or_never = |limit| if limit == 0 { u64::MAX } else { limit };
        let limits = Limits {
            prompt_tokens: recipe.prompts.as_ref().map_or(0, |prompts| prompts.tokens),
            max_tokens: recipe.max_tokens,
            tokens_per_chunk: if recipe.tokens_per_chunk > 0.0 { recipe.tokens_per_chunk } else { 1.0 },
            timeout_ns: recipe.timeout_ns,
            last_send_ns: or_never(recipe.last_send_ns),
            deadline_ns: or_never(recipe.deadline_ns),
        };
        let mut threads = Vec::new();
        for share in shares {
            let ((reports, receiver), orders) = (mpsc::unbounded_channel(), self.orders.clone());
            let run = move || {
                thread::run(share, limits, orders, &reports)
                    .inspect_err(|error| tracing::error!("a load thread failed: {error}"))
            };
            let spawned = std::thread::Builder::new().name("load".into()).spawn(run);
            spawned.map_err(|error| problem(ProblemKind::Agent, format!("can't start a thread: {error}")))?;
            threads.push(receiver);
        }
        for thread in &mut threads {
            let ready = thread.recv().await.filter(|report| !report.last);
            ready.ok_or_else(|| problem(ProblemKind::Agent, "a load thread could not start; see the agent's log"))?;
        }
        Ok(Prepared { work: self, spans, threads })
    }
}

async fn destination(replica: u32, target: &Target) -> Result<(Head, Arc<Destination>), Problem> {
    let url = target::completions_url(target)?;
    let route =
        Route::resolve(&url, &target.ca_certificates).await.map_err(|error| target::unreachable(target, &error))?;
    let max_age = match target.connection_max_age_ns {
        _ if !crate::engine::named(&target.engine).keeps_connections() => Duration::ZERO,
        0 => Duration::MAX,
        limit => Duration::from_nanos(limit),
    };
    Ok((Head::new(target, &url, &target::headers(target)?), Arc::new(Destination { replica, route, max_age })))
}

fn slots(
    recipe: &Recipe,
    destinations: &BTreeMap<u32, (Head, Arc<Destination>)>,
    sampler: &Sampler,
) -> Option<Vec<Slot>> {
    let maker = Arc::new(Requests::new(recipe));
    let heads: BTreeMap<_, _> =
        destinations.iter().map(|(replica, (head, _))| (replica, Arc::new(head.clone()))).collect();
    let slot = |&tokenswarm_proto::v1::Slot { number, replica }| {
        let requests = match recipe.requests {
            0 => u64::MAX,
            all => all.saturating_sub(number.into()).div_ceil(recipe.concurrency.max(1).into()),
        };
        let head = heads.get(&replica)?.clone();
        let source = if maker.is_warm() && !sampler.follows(number) {
            Source::Same(maker.make(&head, number, 0, None))
        } else {
            let ((sender, receiver), maker, sampler) = (mpsc::channel(1), maker.clone(), sampler.clone());
            let make = move |ordinal| {
                let sample = sampler.choose(number, ordinal);
                (maker.make(&head, number, ordinal, sample.as_ref().map(|sample| sample.span.traceparent())), sample)
            };
            sender.try_send(make(0)).ok()?;
            tokio::spawn(async move {
                for ordinal in 1..requests {
                    let Ok(room) = sender.reserve().await else { break };
                    room.send(make(ordinal));
                }
            });
            Source::Fresh(receiver)
        };
        Some(Slot { number, requests, source, destination: destinations.get(&replica)?.1.clone() })
    };
    recipe.slots.iter().map(slot).collect()
}

impl Prepared {
    pub(crate) fn threads(&self) -> u32 {
        self.threads.len() as u32
    }

    /// Sends an interval each second, until all threads have ended.
    pub(crate) async fn report(mut self, send: impl Fn(Interval)) {
        let Work { recipe, mut orders } = self.work;
        let told = orders.wait_for(|orders| orders.window.is_some() || orders.is_cancelled);
        let mut told = std::pin::pin!(async { told.await.ok().map(|orders| (*orders, Instant::now())) });
        let (mut window_start, mut is_told) = (None, false);
        let (cgroup, mut served_by_ended) = (Cgroup::own(), 0);
        let mut throttling = cgroup.throttling();
        for index in 0.. {
            let mut interval =
                Interval { attempt: recipe.attempt, index, slots_served: served_by_ended, ..Interval::default() };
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
                let report = report.unwrap_or_else(|| {
                    health.broken = true;
                    Interval { last: true, ..Interval::default() }
                });
                Merge::merge(&mut interval.series, &report.series);
                health.merge(&report.health.unwrap_or_default());
                interval.slots_served += report.slots_served;
                if report.last {
                    served_by_ended += report.slots_served;
                } else {
                    live.push(thread);
                }
            }
            self.threads = live;
            let before = std::mem::replace(&mut throttling, cgroup.throttling());
            if let Some((then, now)) =
                before.zip(throttling).filter(|_| window_start.is_some_and(|start| index >= start))
            {
                let since = |count: fn(Throttling) -> u64| Some(count(now).saturating_sub(count(then)));
                (health.cgroup_periods, health.cgroup_throttled_periods) =
                    (since(|t| t.periods), since(|t| t.throttled));
            }
            scrub(&mut interval, &recipe);
            self.spans.record();
            send(Interval { last: self.threads.is_empty(), health: Some(health), ..interval });
            if self.threads.is_empty() {
                return;
            }
        }
    }
}

/// Servers echo keys in their error messages.
fn scrub(interval: &mut Interval, recipe: &Recipe) {
    for (series, target) in
        interval.series.iter_mut().filter_map(|(replica, series)| Some((series, recipe.targets.get(replica)?)))
    {
        let samples = series.failures.values_mut().map(|failures| &mut failures.sample);
        for message in samples.chain(series.last_failure.as_mut().map(|failure| &mut failure.message)) {
            *message = target::quote(target, message);
        }
    }
}
