//! An attempt as it would be if it had stopped at the last second that every agent has reported.
//!
//! Agents' intervals come at different times, and a cell that had a second more of one agent than
//! of another would be wrong. So this takes them in one second at a time.

use std::collections::VecDeque;
use std::time::Duration;

use tokenswarm_common::protocol::Window;
use tokenswarm_common::tally::{Interval, Reading};

use super::attempt::Attempt;
use super::observed::{Measured, Partial, Sampled};

/// A shorter part of a window tells nothing worth keeping.
const LEAST_WINDOW_S: u32 = 3;

pub(super) struct Checkpoints {
    /// It has the same seconds of every agent.
    settled: Attempt,
    seconds: u32,
    agents: Vec<Unsettled>,
}

#[derive(Default)]
struct Unsettled {
    intervals: VecDeque<Interval>,
    has_ended: bool,
}

/// An attempt with its open requests cut off.
pub(super) struct Stopped {
    attempt: Attempt,
    /// Since its start.
    at_s: u32,
    /// Requests that had no token yet.
    waiting: u64,
}

impl Stopped {
    /// `measure` is as for an attempt that has ended. Later readings are left out.
    pub(super) fn into_measured(
        self,
        measure: impl FnOnce(Attempt) -> Measured,
        readings: &[Sampled<Reading>],
    ) -> (Measured, Vec<Sampled<Reading>>) {
        let so_far = readings
            .iter()
            .filter(|reading| reading.at_s < self.at_s.into())
            .cloned()
            .collect();
        let partial = Some(Partial {
            waiting: self.waiting,
        });
        (
            Measured {
                partial,
                ..measure(self.attempt)
            },
            so_far,
        )
    }

    pub(super) fn window(&self) -> Option<Duration> {
        self.attempt.window?.length
    }
}

impl Checkpoints {
    /// `attempt` has had no interval yet.
    pub(super) fn new(attempt: &Attempt) -> Self {
        Self {
            settled: attempt.clone(),
            seconds: 0,
            agents: attempt
                .accounts
                .iter()
                .map(|_| Unsettled::default())
                .collect(),
        }
    }

    /// Takes an agent's next interval. Returns the checkpoint that it completes, if any.
    pub(super) fn add(
        &mut self,
        agent: usize,
        interval: &Interval,
        window: Option<Window>,
    ) -> Option<Stopped> {
        let unsettled = &mut self.agents[agent];
        unsettled.intervals.push_back(interval.clone());
        unsettled.has_ended |= interval.last;

        self.settled.window = window;
        let mut latest = None;
        while let Some(open) = self.settle_a_second() {
            if !open.is_empty() {
                latest = window.and_then(|window| self.stop(open, window));
            }
        }
        latest
    }

    /// None unless every agent has reported it. Gives each agent's open requests, if it is a
    /// checkpoint.
    fn settle_a_second(&mut self) -> Option<Vec<(usize, Interval)>> {
        let is_awaited = |agent: &Unsettled| agent.intervals.is_empty() && !agent.has_ended;
        if self.agents.iter().any(is_awaited)
            || self.agents.iter().all(|agent| agent.intervals.is_empty())
        {
            return None;
        }
        self.seconds += 1;
        let mut open = Vec::new();
        let mut is_checkpoint = true;
        for (place, agent) in self.agents.iter_mut().enumerate() {
            let Some(mut interval) = agent.intervals.pop_front() else {
                continue;
            };
            is_checkpoint &= interval.if_stopped.is_some() || interval.last;
            is_checkpoint &= interval.health.as_ref().is_none_or(|health| !health.broken);
            open.extend(
                interval
                    .if_stopped
                    .take()
                    .map(|requests| (place, *requests)),
            );
            self.settled.take_in(place, &interval, 0);
        }
        Some(if is_checkpoint { open } else { Vec::new() })
    }

    fn stop(&self, open: Vec<(usize, Interval)>, window: Window) -> Option<Stopped> {
        let elapsed_s = self.seconds.saturating_sub(window.start_s);
        if elapsed_s < LEAST_WINDOW_S {
            return None;
        }
        let length =
            Duration::from_secs(elapsed_s.into()).min(window.length.unwrap_or(Duration::MAX));
        let mut attempt = self.settled.clone();
        let mut waiting = 0;
        for (agent, requests) in open {
            waiting += requests
                .series
                .values()
                .filter_map(|series| series.counts)
                .map(|counts| counts.unanswered)
                .sum::<u64>();
            attempt.add_measurements(
                agent,
                &Interval {
                    index: self.seconds - 1,
                    ..requests
                },
            );
        }
        attempt.window = Some(Window::timed(window.start_s, length));
        attempt.end_at(self.seconds);
        Some(Stopped {
            attempt,
            at_s: self.seconds,
            waiting,
        })
    }
}

#[cfg(test)]
mod tests {
    use tokenswarm_common::tally::{Counts, Merge, Second, Series};

    use super::*;
    use crate::execute::attempt::Terms;
    use crate::execute::warmup::WindowRule;

    /// Second `index` of an agent that gets 10 tokens a second, and has one request open.
    fn second(index: u32) -> Interval {
        let series = |series: Series| [(0, series)].into();
        let tokens = Second {
            tokens: 10,
            ..Second::default()
        };
        let open = Counts {
            unfinished: 1,
            ..Counts::default()
        };
        Interval {
            index,
            series: series(Series {
                seconds: [(index, tokens)].into(),
                ..Series::default()
            }),
            if_stopped: (index % 2 == 1).then(|| {
                Box::new(Interval {
                    series: series(Series {
                        counts: Some(open),
                        ..Series::default()
                    }),
                    ..Interval::default()
                })
            }),
            ..Interval::default()
        }
    }

    #[test]
    fn a_checkpoint_has_the_same_seconds_of_every_agent_and_each_open_request_once() {
        let window = Window::timed(0, Duration::from_secs(60));
        let terms = Terms {
            rule: WindowRule::Fixed(window),
            streams: Some(2),
            probe_end: None,
            precision: None,
            run_on: None,
            stage_starts_s: Vec::new(),
        };
        let mut checkpoints = Checkpoints::new(&Attempt::new(0, 2, terms));
        for index in 0..9 {
            assert!(checkpoints.add(0, &second(index), Some(window)).is_none());
        }
        let mut found = Vec::new();
        for index in 0..7 {
            if let Some(stopped) = checkpoints.add(1, &second(index), Some(window)) {
                let seconds = stopped.window().unwrap().as_secs();
                let total = stopped
                    .attempt
                    .into_measured(std::iter::repeat_with(Default::default))
                    .total();
                found.push((
                    seconds,
                    Second::total(total.seconds.values()).tokens,
                    total.counts.unwrap().unfinished,
                ));
            }
        }
        assert_eq!(found, [(4, 80, 2), (6, 120, 2)]);
    }
}
