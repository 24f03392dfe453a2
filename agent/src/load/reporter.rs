//! Merges the load threads' reports into one interval a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenswarm_common::protocol::{Assignment, Secret, Target};
use tokenswarm_common::tally::{Health, Interval, Merge, add_measurements};
use tokenswarm_common::units::nanos;
use tokio::sync::{mpsc, watch};

use super::feed::Feed;
use super::sample::Recorder;
use super::thread::Report;
use super::worker::Orders;
use crate::os::{Cgroup, Throttling};
use crate::target;

type Reports = mpsc::UnboundedReceiver<Report>;

pub(crate) struct Reporter {
    assignment: Arc<Assignment>,
    feed: Arc<Feed>,
    spans: Recorder,
    secrets: Vec<Secret>,
    threads: Vec<Reports>,
    /// Until they have named the window.
    orders: Option<watch::Receiver<Orders>>,
    window_start_s: Option<u32>,
    served_by_ended_threads: u32,
    cgroup: Cgroup,
    throttling: Option<Throttling>,
}

impl Reporter {
    pub(super) fn new(
        assignment: Arc<Assignment>,
        orders: watch::Receiver<Orders>,
        feed: Arc<Feed>,
        spans: Recorder,
        threads: Vec<Reports>,
    ) -> Self {
        let cgroup = Cgroup::own();
        Self {
            secrets: assignment
                .targets
                .values()
                .flat_map(Target::secrets)
                .collect(),
            assignment,
            feed,
            spans,
            threads,
            orders: Some(orders),
            window_start_s: None,
            served_by_ended_threads: 0,
            throttling: cgroup.throttling(),
            cgroup,
        }
    }

    /// Sends an interval each second, until all threads have ended.
    pub(crate) async fn report(mut self, send: impl Fn(Interval)) {
        for index in 0.. {
            let mut interval = self.merge_threads(index).await;
            self.redact(&mut interval);
            self.spans.record();
            send(interval);
            if self.threads.is_empty() {
                return;
            }
        }
    }

    async fn merge_threads(&mut self, index: u32) -> Interval {
        let mut interval = Interval {
            attempt: self.assignment.attempt,
            index,
            slots_served: self.served_by_ended_threads,
            ..Interval::default()
        };
        let mut health = Health::default();
        for mut thread in std::mem::take(&mut self.threads) {
            let Some(Report {
                interval: mut report,
                checkpoint,
            }) = self.next_report(&mut thread, &mut health).await
            else {
                // It died without its last report.
                health.broken = true;
                continue;
            };
            add_measurements(&mut interval, &report);
            if let Some(checkpoint) = checkpoint {
                add_measurements(
                    interval.if_stopped.get_or_insert_default(),
                    &checkpoint.count(),
                );
            }
            interval.records.append(&mut report.records);
            interval.sessions_begun += report.sessions_begun;
            interval.sessions_ended += report.sessions_ended;
            interval.slots_served += report.slots_served;
            health.merge(&report.health.unwrap_or_default());
            if report.last {
                self.served_by_ended_threads += report.slots_served;
            } else {
                self.threads.push(thread);
            }
        }
        health.broken |= self.feed.has_lost_rows();
        self.add_throttling(index, &mut health);
        Interval {
            last: self.threads.is_empty(),
            health: Some(health),
            ..interval
        }
    }

    /// While it waits, it notes how late the window is named.
    async fn next_report(&mut self, thread: &mut Reports, health: &mut Health) -> Option<Report> {
        if let Some(orders) = &mut self.orders {
            let current = tokio::select! {
                report = thread.recv() => return report,
                current = orders.wait_for(|orders| orders.window.is_some() || orders.is_cancelled) => {
                    current.map(|orders| *orders).unwrap_or_default()
                }
            };
            self.orders = None;
            self.window_start_s = current.window.map(|window| window.start_s);
            if let (Some(start), Some(start_s)) = (current.start, self.window_start_s) {
                let opened = start + Duration::from_secs(start_s.into());
                health.window_late_ns = nanos(Instant::now().saturating_duration_since(opened));
            }
        }
        thread.recv().await
    }

    /// Only the window's seconds count.
    fn add_throttling(&mut self, index: u32, health: &mut Health) {
        let before = std::mem::replace(&mut self.throttling, self.cgroup.throttling());
        let is_in_window = self.window_start_s.is_some_and(|start| index >= start);
        if is_in_window && let (Some(then), Some(now)) = (before, self.throttling) {
            health.cgroup_periods = Some(now.periods.saturating_sub(then.periods));
            health.cgroup_throttled_periods = Some(now.throttled.saturating_sub(then.throttled));
        }
    }

    /// Servers echo keys in their error messages.
    fn redact(&self, interval: &mut Interval) {
        let redact = |text: &mut String| *text = target::quote_without(&self.secrets, text);
        if let Some(if_stopped) = &mut interval.if_stopped {
            self.redact(if_stopped);
        }
        for series in interval
            .series
            .values_mut()
            .chain(interval.classes.values_mut())
        {
            if !series.bad_reply.is_empty() {
                redact(&mut series.bad_reply);
                series.bad_reply = crate::reply::Soundness::sample(&series.bad_reply);
            }
            for failures in series.failures.values_mut() {
                redact(&mut failures.sample);
            }
            if let Some(failure) = &mut series.last_failure {
                redact(&mut failure.message);
            }
        }
        for served in &mut interval.served {
            redact(&mut served.worker);
        }
        for record in &mut interval.records {
            redact(&mut record.id);
            redact(&mut record.worker);
            if let Some(failure) = &mut record.failure {
                redact(&mut failure.message);
            }
        }
    }
}
