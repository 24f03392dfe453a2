//! A profile's cells. Each is sized by those before it, so that a CPU and a rack both take minutes.
//!
//! One stream shows a step's fixed time, the speed of prefill and whether the server caches. Ever
//! larger batches show what a request adds to a step, and where requests begin to wait. The last
//! cell shows what their contexts add.

use std::time::Duration;

use tokenswarm_common::metric::Metric;
use tokenswarm_common::profile::HALF_SHARED;
use tokenswarm_common::result::{Cell, Statistic, Status};

use super::cell_key::{CellKey, Load};
use super::estimate::scaled_prefill_s;
use crate::experiment::Profile;
use crate::target::Limits;

const SHORT: &str = "short prompts";
const MEDIUM: &str = "medium prompts";
const LONG: &str = "long prompts";
const BATCH: &str = "batch";
const FULL_CACHE: &str = "full cache";

/// A whole profile takes about as long as so many of its cells aim at.
const CELL_TIMES: u32 = 10;
const SHORT_TOKENS: u32 = 128;
const MEDIUM_TOKENS: u32 = 1024;
const BATCH_TOKENS: u32 = 256;
const USUAL_LONGEST_TOKENS: u32 = 65_536;
/// Half of it spans the large blocks of a hybrid model.
const SHARED_TOKENS: u32 = 8192;
const LEAST_OUTPUT: u32 = 32;
const MOST_OUTPUT: u32 = 512;
/// Requests of one stream alone; fewer would have no median.
const LONE_REQUESTS: u32 = 4;
/// Requests from each stream. Only those after the first meet a server that is already busy.
const BATCH_ROUNDS: u32 = 3;
const FULL_CACHE_ROUNDS: u32 = 2;
/// Batches and streams are for each replica.
const FIRST_BATCH: u32 = 8;
const USUAL_LARGEST_BATCH: u32 = 512;
const FULL_CACHE_STREAMS: u32 = 64;
const BATCH_FACTOR: u32 = 4;
/// Each batch is taken to be so many times as slow as the last.
const BATCH_SLOWDOWN: f64 = 2.0;
/// A cell that can't be shorter, or that fills the cache, may take so many times what it aims at.
const OVERTIME: f64 = 2.5;
/// Of the KV cache, which leaves room for the lengths to vary.
const FILLED_SHARE: f64 = 0.75;
/// With less of their time spent decoding, streams wait for the server.
const LEAST_DECODING_SHARE: f64 = 0.6;

/// What the cells are sized to.
pub(super) struct Sizer<'a> {
    pub(super) profile: Profile,
    pub(super) limits: &'a Limits,
    pub(super) replicas: u32,
    /// What one cell aims at.
    pub(super) time: Duration,
}

fn key(name: &str, streams: u32, prompt_tokens: u32, max_tokens: u32) -> CellKey {
    CellKey {
        workload_name: Some(name.into()),
        ..CellKey::new(Load::Streams(streams), prompt_tokens, max_tokens)
    }
}

fn named<'a>(cells: &'a [Cell], name: &'a str) -> impl DoubleEndedIterator<Item = &'a Cell> {
    cells
        .iter()
        .filter(move |cell| cell.workload.as_deref() == Some(name))
}

pub(super) fn requests(key: &CellKey, replicas: u32) -> u64 {
    let count = match key.workload_name.as_deref() {
        Some(BATCH) => BATCH_ROUNDS * key.load.streams(),
        Some(FULL_CACHE) => FULL_CACHE_ROUNDS * key.load.streams(),
        // The server may have yet to compile.
        Some(SHORT) => 2 * LONE_REQUESTS,
        // The first on each replica finds nothing cached.
        Some(HALF_SHARED) => 2 * LONE_REQUESTS + replicas - 1,
        _ => LONE_REQUESTS,
    };
    count.max(LONE_REQUESTS).into()
}

/// Seconds to prefill such a prompt, by the longest that ran alone.
fn prefill_s(cells: &[Cell], tokens: u32) -> Option<f64> {
    let alone = named(cells, LONG).chain(named(cells, MEDIUM));
    let known = alone
        .filter_map(|cell| {
            Some((
                cell.context_tokens,
                cell.raw_time(Metric::Ttft, Statistic::P50)? / 1000.0,
            ))
        })
        .next()?;
    Some(scaled_prefill_s(tokens, known))
}

fn had_a_queue(cell: &Cell) -> bool {
    let decoding_share = || {
        Some(
            1.0 - cell.raw_time(Metric::Ttft, Statistic::Mean)?
                / cell.raw_time(Metric::Latency, Statistic::Mean)?,
        )
    };
    cell.status != Status::Valid || decoding_share() < Some(LEAST_DECODING_SHARE)
}

/// The most tokens up to `most` that fit, in steps of an eighth.
fn longest(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let mut tokens = most;
    while tokens > SHORT_TOKENS && !fits(tokens) {
        tokens -= tokens / 8;
    }
    tokens
}

impl Sizer<'_> {
    pub(super) fn first(&self) -> CellKey {
        key(
            SHORT,
            1,
            SHORT_TOKENS.min(self.longest_prompt(LEAST_OUTPUT)),
            LEAST_OUTPUT,
        )
    }

    /// None once the profile is done, or if its last cell had no figures to size another by.
    pub(super) fn next(&self, cells: &[Cell]) -> Option<CellKey> {
        let last = cells.last()?;
        let token_s = last.raw_time(Metric::Tpot, Statistic::Mean)? / 1000.0;
        let alone = |name, tokens: u32| {
            Some(key(
                name,
                1,
                tokens.min(self.longest_prompt(LEAST_OUTPUT)),
                LEAST_OUTPUT,
            ))
        };
        match last.workload.as_deref()? {
            SHORT => alone(
                MEDIUM,
                MEDIUM_TOKENS.min(self.longest_prompt(LEAST_OUTPUT) / 2),
            ),
            MEDIUM => alone(LONG, self.long_prompt(cells)),
            LONG => alone(
                HALF_SHARED,
                (last.context_tokens / 2).clamp(SHORT_TOKENS, SHARED_TOKENS),
            ),
            HALF_SHARED => self.batch(cells, FIRST_BATCH * self.replicas, token_s),
            BATCH if had_a_queue(last) || last.streams() >= self.most_streams() => {
                self.full_cache(cells)
            }
            BATCH => self
                .batch(cells, BATCH_FACTOR * last.streams(), token_s)
                .or_else(|| self.full_cache(cells)),
            _ => None,
        }
    }

    pub(super) fn time_left(&self, cells: &[Cell]) -> Duration {
        let spent_s: f64 = cells.iter().filter_map(|cell| cell.measured_s).sum();
        (CELL_TIMES * self.time).saturating_sub(Duration::from_secs_f64(spent_s))
    }

    /// As a mean, whose longest draw still fits the model.
    pub(super) fn longest_prompt(&self, output: u32) -> u32 {
        let fitting = self
            .limits
            .context
            .map(|limit| (limit / 4 * 3).saturating_sub(output).max(1));
        let usual = if fitting.is_some() {
            USUAL_LONGEST_TOKENS
        } else {
            SHARED_TOKENS
        };
        self.profile
            .longest_prompt
            .unwrap_or(usual)
            .min(fitting.unwrap_or(u32::MAX))
    }

    fn most_streams(&self) -> u32 {
        self.profile
            .most_streams
            .or(self.limits.running)
            .unwrap_or(USUAL_LARGEST_BATCH * self.replicas)
    }

    fn capacity_tokens(&self) -> Option<f64> {
        self.limits
            .capacities
            .iter()
            .map(|capacity| Some(capacity.as_ref()?.tokens as f64))
            .sum()
    }

    fn long_prompt(&self, cells: &[Cell]) -> u32 {
        let room = self
            .capacity_tokens()
            .map(|tokens| FILLED_SHARE * tokens / f64::from(self.replicas));
        let each_s = 2.0 * self.time.as_secs_f64() / f64::from(LONE_REQUESTS);
        longest(self.longest_prompt(LEAST_OUTPUT), |tokens| {
            let is_quick =
                self.profile.longest_prompt.is_some() || prefill_s(cells, tokens) <= Some(each_s);
            is_quick && room.is_none_or(|room| f64::from(tokens) <= room)
        })
    }

    /// A power of two, so that most profiles of one server have the same.
    fn output_within(&self, time_s: f64, token_s: f64) -> u32 {
        let most = self
            .limits
            .context
            .map_or(MOST_OUTPUT, |limit| MOST_OUTPUT.min(limit / 4));
        1 << ((time_s / token_s) as u32)
            .min(most)
            .max(LEAST_OUTPUT)
            .ilog2()
    }

    /// None if a larger batch than the first would take too long.
    fn batch(&self, cells: &[Cell], streams: u32, last_token_s: f64) -> Option<CellKey> {
        let streams = streams.min(self.most_streams());
        let round_s = self.time.as_secs_f64() / f64::from(BATCH_ROUNDS);
        let token_s = BATCH_SLOWDOWN * last_token_s;
        let output = self.output_within(round_s, token_s);
        let prompt = BATCH_TOKENS.min(self.longest_prompt(output));
        let least_s = f64::from(streams.div_ceil(self.replicas)) * prefill_s(cells, prompt)?
            + f64::from(output) * token_s;
        let is_asked = self.profile.most_streams.is_some() || named(cells, BATCH).next().is_none();
        (is_asked || least_s <= OVERTIME * round_s).then(|| key(BATCH, streams, prompt, output))
    }

    /// None if its prompts could be no longer than a batch's.
    fn full_cache(&self, cells: &[Cell]) -> Option<CellKey> {
        let unqueued = named(cells, BATCH).rfind(|cell| {
            !had_a_queue(cell) && cell.streams() <= FULL_CACHE_STREAMS * self.replicas
        });
        let like = unqueued.or(named(cells, BATCH).next())?;
        let streams = like.streams();
        let round_s = OVERTIME * self.time.as_secs_f64() / f64::from(FULL_CACHE_ROUNDS);
        // A third of the time goes to decoding, and the rest to prefill.
        let output = self.output_within(
            round_s / 3.0,
            BATCH_SLOWDOWN * like.raw_time(Metric::Tpot, Statistic::Mean)? / 1000.0,
        );
        let each_s = round_s * 2.0 / 3.0 / f64::from(streams.div_ceil(self.replicas));
        let room = self
            .capacity_tokens()
            .map(|tokens| FILLED_SHARE * tokens / f64::from(streams));
        let prompt = longest(self.longest_prompt(output), |tokens| {
            prefill_s(cells, tokens) <= Some(each_s)
                && room.is_none_or(|room| f64::from(tokens + output) <= room)
        });
        (prompt > like.context_tokens).then(|| key(FULL_CACHE, streams, prompt, output))
    }
}
