//! A load on the model's servers, and the figures that a cell of it would have.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::schedule;
use tokenswarm_stats::mean;

use crate::batching::{Script, Served, simulate};
use crate::server::Server;
use crate::traffic::{Intensity, Workload};

/// Of a steady-state load's sessions, this share at either end fills the server and drains it.
const EDGE_SHARE: f64 = 0.25;
/// An open loop is overloaded if its open requests grow by this share of those sent, and by this
/// factor.
const BACKLOG_SHARE: f64 = 0.025;
const BACKLOG_FACTOR: f64 = 1.3;
const LEAST_BACKLOG: f64 = 12.0;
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
}

pub(crate) struct Outcome {
    measured: Vec<Served>,
    throughput: f64,
    pub(crate) is_overloaded: bool,
}

/// One replica is simulated, with its turn of the load.
pub(crate) fn run(
    server: &Server,
    replicas: u32,
    workload: &Workload,
    load: &Intensity,
    extent: Extent,
) -> Outcome {
    let (Extent::Whole(count) | Extent::SteadyState(count)) = extent;
    let is_steady_state = matches!(extent, Extent::SteadyState(_));
    let every = replicas as usize;
    let (script, copies) = match load {
        Intensity::Streams(all) => {
            let streams = all.div_ceil(replicas) as usize;
            let sessions = (count * streams / *all as usize).max(streams);
            (
                Script::Closed {
                    streams,
                    sessions,
                    is_staggered: is_steady_state,
                },
                f64::from(*all) / streams as f64,
            )
        }
        Intensity::Rate(rate, gaps) => {
            let times: Vec<_> = schedule(rate / workload.turns(), *gaps, SEED)
                .take(count)
                .map(|ns| ns as f64 / 1e6)
                .collect();
            // The draw is held to the rate, so that its luck is no part of the answer.
            let stretch = 1000.0 * (count - 1) as f64 * workload.turns() / rate / times[count - 1];
            (
                Script::Open(times.iter().step_by(every).map(|at| at * stretch).collect()),
                replicas.into(),
            )
        }
        Intensity::Replay(times) => (
            Script::Open(times.iter().step_by(every).map(|at| at * 1000.0).collect()),
            replicas.into(),
        ),
    };
    let all = simulate(server, workload, &script);
    let mut outcome = if is_steady_state {
        middle_of(all, &script)
    } else {
        whole(all)
    };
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

fn whole(all: Vec<Served>) -> Outcome {
    let end = all
        .iter()
        .map(|request| request.last_token)
        .fold(0.0, f64::max);
    let tokens: f64 = all
        .iter()
        .map(|request| f64::from(request.turn.output))
        .sum();
    Outcome {
        throughput: 1000.0 * tokens / (end - all[0].sent),
        measured: all,
        is_overloaded: false,
    }
}

fn middle_of(all: Vec<Served>, script: &Script) -> Outcome {
    let sessions = all.iter().map(|request| request.session).max().unwrap_or(0) as f64;
    let [from, to] = [EDGE_SHARE, 1.0 - EDGE_SHARE].map(|share| {
        all.iter()
            .find(|request| request.session == (share * sessions) as usize)
            .map_or(0.0, |request| request.sent)
    });
    let tokens_by = |at: f64| -> f64 {
        let part = |request: &Served| {
            ((at - request.first_token)
                / (request.last_token - request.first_token).max(f64::EPSILON))
            .clamp(0.0, 1.0)
        };
        all.iter()
            .map(|request| part(request) * f64::from(request.turn.output))
            .sum()
    };
    let open_at = |at: f64| {
        all.iter()
            .filter(|request| (request.sent..request.last_token).contains(&at))
            .count() as f64
    };
    let measured: Vec<_> = all
        .iter()
        .copied()
        .filter(|request| (from..=to).contains(&request.sent))
        .collect();
    let (before, after) = (open_at(from), open_at(to));
    Outcome {
        throughput: 1000.0 * (tokens_by(to) - tokens_by(from)) / (to - from),
        is_overloaded: matches!(script, Script::Open(_))
            && after - before > LEAST_BACKLOG.max(BACKLOG_SHARE * measured.len() as f64)
            && after > BACKLOG_FACTOR * before,
        measured,
    }
}

fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let rank = ((share * values.len() as f64).ceil() as usize).max(1) - 1;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// None for a time that the model doesn't have, and for the TPOT of one token.
fn time_ms(request: &Served, time: LimitedTime) -> Option<f64> {
    match time {
        LimitedTime::Ttft => Some(request.first_token + request.overhead - request.sent),
        LimitedTime::Latency => Some(request.last_token + request.overhead - request.sent),
        LimitedTime::Tpot => (request.turn.output > 1).then(|| {
            (request.last_token - request.first_token) / f64::from(request.turn.output - 1)
        }),
        LimitedTime::FirstAnswer | LimitedTime::ChunkGap => None,
    }
}

impl Outcome {
    fn times(&self, time: LimitedTime) -> Vec<f64> {
        self.measured
            .iter()
            .filter_map(|request| time_ms(request, time))
            .collect()
    }

    pub(crate) fn figures(&self) -> Figures {
        let [mut ttfts, mut tpots] =
            [LimitedTime::Ttft, LimitedTime::Tpot].map(|time| self.times(time));
        Figures {
            throughput: Some(self.throughput),
            ttft_mean: mean(ttfts.iter().copied()),
            ttft_p50: quantile(&mut ttfts, 0.5),
            ttft_p99: quantile(&mut ttfts, 0.99),
            tpot_mean: mean(tpots.iter().copied()),
            tpot_p50: quantile(&mut tpots, 0.5),
        }
    }

    /// With each kind of time taken to be so many times the simulated one.
    pub(crate) fn meets(&self, slo: &Slo, factor: impl Fn(LimitedTime) -> f64) -> bool {
        !self.is_overloaded
            && slo.clauses.iter().all(|clause| {
                clause.limit.is_none_or(|limit| {
                    quantile(&mut self.times(limit.time), clause.share)
                        .is_none_or(|time| time * factor(limit.time) <= limit.millis())
                })
            })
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
