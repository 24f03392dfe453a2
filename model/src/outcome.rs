//! A load on the model's servers, and the figures that a cell of it would have.

use std::ops::ControlFlow;

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::{Clause, Slo};
use tokenswarm_common::traffic::schedule;
use tokenswarm_stats::mean;

use crate::batching::Served;
use crate::fleet::{Play, Script};
use crate::router::{Fleet, Routing};
use crate::server::Server;
use crate::traffic::{Intensity, Workload};

/// Of a steady-state load's sessions, this share at either end fills the server and drains it.
const EDGE_SHARE: f64 = 0.25;
/// An open loop is overloaded if its open requests grow by this share of those sent, and by this
/// factor.
const BACKLOG_SHARE: f64 = 0.025;
const BACKLOG_FACTOR: f64 = 1.3;
const LEAST_BACKLOG: f64 = 12.0;
/// So many replicas stand for a larger fleet under a steady load.
pub(crate) const MOST_SIMULATED: u32 = 12;
const SEED: u64 = 1;

/// Which part of a load is measured, with its number of sessions on all replicas.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    /// From streams that start together to the last token.
    Whole(usize),
    /// As it would be for hours.
    SteadyState(usize),
}

/// What a cell tells, or would.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) throughput: Option<f64>,
    pub(crate) ttft_mean: Option<f64>,
    pub(crate) ttft_p50: Option<f64>,
    pub(crate) ttft_p99: Option<f64>,
    pub(crate) tpot_mean: Option<f64>,
    pub(crate) tpot_p50: Option<f64>,
    pub(crate) cached_share: Option<f64>,
}

pub(crate) struct Outcome {
    pub(crate) measured: Vec<Served>,
    pub(crate) throughput: f64,
    pub(crate) is_overloaded: bool,
}

/// A load on a fleet.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub(crate) fleet: Fleet,
    pub(crate) workload: &'a Workload,
    pub(crate) load: &'a Intensity,
    pub(crate) extent: Extent,
    /// As in a [`Play`].
    pub(crate) pause_share: f64,
}

/// The replicas that stand for all. Where each gets its turn of the load, one does.
pub(crate) fn simulated(fleet: Fleet, workload: &Workload, load: &Intensity) -> u32 {
    let are_lone_requests = workload.texts.0.is_empty() && matches!(load, Intensity::Rate(..));
    match fleet.routing {
        _ if matches!(load, Intensity::Replay(..)) => fleet.replicas,
        Routing::Sticky => 1,
        Routing::RoundRobin if are_lone_requests => 1,
        _ => fleet.replicas.min(MOST_SIMULATED),
    }
}

impl Run<'_> {
    pub(crate) fn on(&self, server: &Server) -> Outcome {
        let Self {
            fleet,
            workload,
            load,
            extent,
            pause_share,
        } = *self;
        let (Extent::Whole(count) | Extent::SteadyState(count)) = extent;
        let is_steady_state = matches!(extent, Extent::SteadyState(_));
        let replicas = simulated(fleet, workload, load);
        let mut copies = f64::from(fleet.replicas) / f64::from(replicas);
        let times: Vec<f64>;
        let script = match load {
            Intensity::Streams(all) => {
                let streams = (f64::from(*all) / copies).ceil() as usize;
                copies = f64::from(*all) / streams as f64;
                let sessions = (count * streams / *all as usize).max(streams);
                Script::Closed {
                    streams,
                    sessions,
                    is_staggered: is_steady_state,
                }
            }
            Intensity::Rate(rate, gaps) => {
                // One replica's turn of the arrivals is evener than they are, but hardly more so beyond some.
                let every = if replicas == 1 {
                    fleet.replicas.min(MOST_SIMULATED) as usize
                } else {
                    1
                };
                let count = ((count as f64 / copies) as usize).max(2);
                times = schedule(1.0, *gaps, SEED)
                    .step_by(every)
                    .take(count)
                    .map(|ns| ns as f64)
                    .collect();
                // The draw is held to the rate, so that its luck is no part of the answer.
                let length_ms = 1000.0 * (count - 1) as f64 * workload.turns() * copies / rate;
                Script::Open {
                    first: 0,
                    times: &times,
                    unit_ms: length_ms / times[count - 1].max(1.0),
                }
            }
            Intensity::Replay(times, speed) => Script::Open {
                first: 0,
                times,
                unit_ms: 1000.0 / speed,
            },
        };
        let mut all = Vec::new();
        let play = Play {
            server,
            fleet: Fleet { replicas, ..fleet },
            workload,
            script,
            pause_share,
        };
        let played = play.run(|request| {
            all.push(*request);
            ControlFlow::Continue(())
        });
        let mut outcome = if is_steady_state {
            middle_of(all, matches!(script, Script::Open { .. }))
        } else {
            whole(all)
        };
        outcome.is_overloaded |= played.is_break();
        outcome.throughput *= copies;
        // A server that keeps up delivers what it is asked for, whatever this draw of arrivals did.
        if let Intensity::Rate(rate, _) = load
            && is_steady_state
            && !outcome.is_overloaded
        {
            outcome.throughput = rate * workload.output_tokens();
        }
        outcome
    }
}

fn whole(all: Vec<Served>) -> Outcome {
    let end = all.last().map_or(0.0, |request| request.last_token);
    let tokens: f64 = all
        .iter()
        .map(|request| f64::from(request.turn.output))
        .sum();
    Outcome {
        throughput: 1000.0 * tokens / end,
        measured: all,
        is_overloaded: false,
    }
}

fn middle_of(mut all: Vec<Served>, is_open: bool) -> Outcome {
    let sessions = all.iter().map(|request| request.session).max().unwrap_or(0) as f64;
    let [from, to] = [EDGE_SHARE, 1.0 - EDGE_SHARE].map(|share| {
        all.iter()
            .find(|request| request.session == (share * sessions) as usize)
            .map_or(0.0, |request| request.sent)
    });
    let tokens_by = |at: f64| all.iter().map(|request| request.tokens_by(at)).sum::<f64>();
    let open_at = |at: f64| {
        all.iter()
            .filter(|request| (request.sent..request.last_token).contains(&at))
            .count() as f64
    };
    let (before, after) = (open_at(from), open_at(to));
    // A queue may outlast the arrivals many times over, so its speed is taken while it drains.
    let end = all.last().map_or(0.0, |request| request.last_token);
    let [start, stop] = if is_open && end > 2.0 * to {
        [EDGE_SHARE * end, (1.0 - EDGE_SHARE) * end]
    } else {
        [from, to]
    };
    let throughput = 1000.0 * (tokens_by(stop) - tokens_by(start)) / (stop - start);
    all.retain(|request| (from..=to).contains(&request.sent));
    Outcome {
        throughput,
        is_overloaded: is_open
            && after - before > LEAST_BACKLOG.max(BACKLOG_SHARE * all.len() as f64)
            && after > BACKLOG_FACTOR * before,
        measured: all,
    }
}

pub(crate) fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let rank = ((share * values.len() as f64).ceil() as usize).max(1) - 1;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

impl Served {
    pub(crate) fn tokens_by(&self, at: f64) -> f64 {
        let part = (at - self.first_token) / (self.last_token - self.first_token).max(f64::EPSILON);
        part.clamp(0.0, 1.0) * f64::from(self.turn.output)
    }

    /// None for a time that the model doesn't have, and for the TPOT of one token.
    pub(crate) fn time_ms(&self, time: LimitedTime) -> Option<f64> {
        match time {
            LimitedTime::Ttft => Some(self.first_token + self.overhead - self.sent),
            LimitedTime::Latency => Some(self.last_token + self.overhead - self.sent),
            LimitedTime::Tpot => (self.turn.output > 1)
                .then(|| (self.last_token - self.first_token) / f64::from(self.turn.output - 1)),
            LimitedTime::FirstAnswer | LimitedTime::ChunkGap => None,
        }
    }
}

impl Outcome {
    pub(crate) fn times(&self, time: LimitedTime) -> Vec<f64> {
        self.measured
            .iter()
            .filter_map(|request| request.time_ms(time))
            .collect()
    }

    pub(crate) fn figures(&self) -> Figures {
        let [mut ttfts, mut tpots] =
            [LimitedTime::Ttft, LimitedTime::Tpot].map(|time| self.times(time));
        let sum = |tokens: fn(&Served) -> f64| self.measured.iter().map(tokens).sum::<f64>();
        Figures {
            throughput: Some(self.throughput).filter(|rate| rate.is_normal()),
            ttft_mean: mean(ttfts.iter().copied()),
            ttft_p50: quantile(&mut ttfts, 0.5),
            ttft_p99: quantile(&mut ttfts, 0.99),
            tpot_mean: mean(tpots.iter().copied()),
            tpot_p50: quantile(&mut tpots, 0.5),
            cached_share: Some(
                sum(|request| request.cached) / sum(|request| request.turn.prompt()),
            )
            .filter(|share| share.is_finite()),
        }
    }

    /// With each kind of time taken to be so many times the simulated one.
    pub(crate) fn meets(&self, slo: &Slo, factor: impl Fn(LimitedTime) -> f64) -> bool {
        let holds = |clause: &Clause| {
            let time_ms = |request: &Served| match clause.limit {
                _ if request.is_shed => Some(f64::INFINITY),
                Some(limit) => Some(factor(limit.time) * request.time_ms(limit.time)?),
                None => Some(0.0),
            };
            let mut times = Vec::from_iter(self.measured.iter().filter_map(time_ms));
            quantile(&mut times, clause.share)
                .is_none_or(|time| time <= clause.limit.map_or(0.0, |limit| limit.millis()))
        };
        !self.is_overloaded && slo.clauses.iter().all(holds)
    }

    /// How many requests decoded at once on a replica, at this quantile of the requests.
    pub(crate) fn batch(&self, share: f64) -> f64 {
        self.held(share, |request| request.batch)
    }

    /// The sum of the batch's contexts, at this quantile.
    pub(crate) fn context(&self, share: f64) -> f64 {
        self.held(share, |request| request.context)
    }

    fn held(&self, share: f64, value: fn(&Served) -> f64) -> f64 {
        quantile(&mut Vec::from_iter(self.measured.iter().map(value)), share).unwrap_or(0.0)
    }
}
