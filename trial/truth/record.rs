//! From the times of tokens to the right value of each figure.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::{Clause, Slo};
use tokenswarm_common::units::seconds;

use crate::servers::{Chunk, NEVER};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Time {
    Ttft,
    FirstAnswer,
    Tpot,
    ChunkGap,
    Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quantity {
    Throughput,
    RequestRate,
    Attainment,
    Goodput,
    /// In milliseconds.
    Mean(Time),
    /// In milliseconds.
    Percentile(Time, u8),
}

const PERCENTILES: [u8; 6] = [50, 80, 90, 95, 98, 99];
/// An open loop is overloaded if it leaves this many requests behind for each that it serves.
const OVERLOAD_SHARE: f64 = 0.03;

#[derive(Clone, Debug, Default)]
pub(crate) struct Truth {
    values: BTreeMap<Quantity, f64>,
    pub(crate) meets_slo: bool,
    pub(super) backlog_share: f64,
    pub(crate) length_s: f64,
}

impl Truth {
    pub(crate) fn get(&self, quantity: Quantity) -> Option<f64> {
        self.values.get(&quantity).copied()
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        self.backlog_share > OVERLOAD_SHARE
    }

    pub(super) fn mean(runs: &[Self]) -> Self {
        let mut values: BTreeMap<Quantity, Vec<f64>> = BTreeMap::new();
        for (quantity, value) in runs.iter().flat_map(|run| &run.values) {
            values.entry(*quantity).or_default().push(*value);
        }
        let mean = |(quantity, values): (Quantity, Vec<f64>)| {
            (quantity, values.iter().sum::<f64>() / values.len() as f64)
        };
        Self {
            values: values.into_iter().map(mean).collect(),
            ..Self::default()
        }
    }
}

/// One request's times so far.
pub(super) struct Reply {
    sent: u64,
    first: Option<u64>,
    first_answer: Option<u64>,
    last: u64,
    /// The first chunk that counts for the TPOT, and the tokens after it.
    paced_from: Option<u64>,
    paced_tokens: u32,
}

impl Reply {
    pub(super) fn sent_at(sent: u64) -> Self {
        Self {
            sent,
            first: None,
            first_answer: None,
            last: sent,
            paced_from: None,
            paced_tokens: 0,
        }
    }

    fn tpot(&self) -> Option<u64> {
        (self.last - self.paced_from?).checked_div(self.paced_tokens.into())
    }
}

/// Nanoseconds, in buckets a fifth of a percent wide.
struct Times {
    buckets: Vec<u64>,
    count: u64,
    sum: f64,
}

impl Times {
    /// A float's exponent and the first nine bits of its fraction name its bucket.
    const DROPPED_BITS: u32 = 14;
    const FIRST_BUCKET: u32 = 1f32.to_bits() >> Self::DROPPED_BITS;
    const BUCKETS: usize = 48 << 9;

    fn new() -> Self {
        Self {
            buckets: vec![0; Self::BUCKETS],
            count: 0,
            sum: 0.0,
        }
    }

    fn add(&mut self, time: u64) {
        let bucket = ((time.max(1) as f32).to_bits() >> Self::DROPPED_BITS) - Self::FIRST_BUCKET;
        self.buckets[bucket as usize] += 1;
        self.count += 1;
        self.sum += time as f64;
    }

    fn percentile(&self, percent: u8) -> f64 {
        let rank = (self.count * u64::from(percent)).div_ceil(100);
        let mut seen = 0;
        let bucket = self
            .buckets
            .iter()
            .take_while(|count| {
                seen += **count;
                seen < rank
            })
            .count() as u32;
        let middle = 1 << (Self::DROPPED_BITS - 1);
        f32::from_bits((bucket + Self::FIRST_BUCKET) << Self::DROPPED_BITS | middle).into()
    }
}

pub(super) struct Record {
    pub(super) window: Range<u64>,
    /// A request's TPOT is that of its chunks in the window.
    pub(super) sees_only_the_window: bool,
    pub(super) last_token: u64,
    /// What comes after this counts for the times, but not for the rates.
    pub(super) last_send: Option<u64>,
    /// A trace's requests a second, which are its right rate as long as none is lost.
    pub(super) offered: Option<f64>,
    slo: Slo,
    times: [Times; 5],
    tokens: u64,
    completed: u64,
    ended: u64,
    met_all: u64,
    /// By clause.
    met: Vec<u64>,
}

impl Record {
    pub(super) fn new(slo: Option<Slo>) -> Self {
        let slo = slo.unwrap_or_default();
        Self {
            window: NEVER..NEVER,
            sees_only_the_window: false,
            last_token: 0,
            last_send: None,
            offered: None,
            met: vec![0; slo.clauses.len()],
            slo,
            times: std::array::from_fn(|_| Times::new()),
            tokens: 0,
            completed: 0,
            ended: 0,
            met_all: 0,
        }
    }

    pub(super) fn add_chunk(&mut self, reply: &mut Reply, chunk: Chunk, now: u64) {
        let is_inside = self.window.contains(&now);
        if is_inside && self.last_send.is_none_or(|last| now < last) {
            self.tokens += u64::from(chunk.tokens);
            self.last_token = now;
        }
        if reply.paced_from.is_some() {
            reply.paced_tokens += chunk.tokens;
            if is_inside {
                self.times[Time::ChunkGap as usize].add(now - reply.last);
            }
        } else if is_inside || !self.sees_only_the_window {
            reply.paced_from = Some(now);
        }
        reply.first.get_or_insert(now);
        if !chunk.is_reasoning {
            reply.first_answer.get_or_insert(now);
        }
        reply.last = now;
    }

    pub(super) fn add_unfinished(&mut self, reply: &Reply) {
        let since_sent = |at: Option<u64>| Some(at? - reply.sent);
        for (time, value) in [
            (Time::Ttft, since_sent(reply.first)),
            (Time::FirstAnswer, since_sent(reply.first_answer)),
            (Time::Tpot, reply.tpot()),
        ] {
            if let Some(value) = value {
                self.times[time as usize].add(value);
            }
        }
    }

    pub(super) fn add_end(&mut self, reply: &Reply, is_complete: bool, now: u64) {
        if !self.window.contains(&now) {
            return;
        }
        self.ended += 1;
        if !is_complete {
            return;
        }
        self.completed += u64::from(self.last_send.is_none_or(|last| now < last));
        self.add_unfinished(reply);
        self.times[Time::Latency as usize].add(now - reply.sent);

        let mut has_met_all = true;
        for (clause, met) in self.slo.clauses.iter().zip(&mut self.met) {
            let has_met = clause.limit.is_none_or(|limit| {
                let time = match limit.time {
                    LimitedTime::Ttft => reply.first.unwrap_or(now) - reply.sent,
                    LimitedTime::Tpot => reply.tpot().unwrap_or(0),
                    LimitedTime::Latency => now - reply.sent,
                    LimitedTime::FirstAnswer | LimitedTime::ChunkGap => {
                        unreachable!("no case has such a limit")
                    }
                };
                time <= limit.ns
            });
            *met += u64::from(has_met);
            has_met_all &= has_met;
        }
        self.met_all += u64::from(has_met_all);
    }

    pub(super) fn truth(&self) -> Truth {
        let length_s = seconds(self.window.end.saturating_sub(self.window.start));
        let throughput = self.tokens as f64 / length_s;
        let mut values = BTreeMap::from([(Quantity::Throughput, throughput)]);
        // In a short window of streams in step, the requests that end are one wave, or none.
        if !self.sees_only_the_window {
            let by_ends = self.completed as f64 / length_s;
            let rate = self.offered.map_or(by_ends, |offered| {
                offered * self.completed as f64 / self.ended as f64
            });
            values.insert(Quantity::RequestRate, rate);
            if !self.slo.clauses.is_empty() && self.completed > 0 {
                values.insert(
                    Quantity::Attainment,
                    self.met_all as f64 / self.ended as f64,
                );
                values.insert(
                    Quantity::Goodput,
                    rate * self.met_all as f64 / self.completed as f64,
                );
            }
        }
        for time in [
            Time::Ttft,
            Time::FirstAnswer,
            Time::Tpot,
            Time::ChunkGap,
            Time::Latency,
        ] {
            let times = &self.times[time as usize];
            if times.count > 0 {
                values.insert(Quantity::Mean(time), times.sum / times.count as f64 / 1e6);
                values.extend(PERCENTILES.map(|percent| {
                    (
                        Quantity::Percentile(time, percent),
                        times.percentile(percent) / 1e6,
                    )
                }));
            }
        }
        let holds =
            |(clause, met): (&Clause, &u64)| *met as f64 >= clause.share * self.ended as f64;
        Truth {
            values,
            meets_slo: self.slo.clauses.iter().zip(&self.met).all(holds),
            backlog_share: 0.0,
            length_s,
        }
    }
}
