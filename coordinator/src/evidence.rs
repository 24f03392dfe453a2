//! All that is known of a cell's last attempt, from which its figures and its verdict follow.

use std::ops::Range;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::tally::{AFTER_WINDOW, Merge};
use tokenswarm_common::units::seconds;
use tokenswarm_proto::v1::{Cause, Counts, Metric, Reading, Second, Series, Server};

use crate::attempt::{Measured, Readings};

/// The share of a KV cache in use above which it counts as full.
pub(crate) const FULL_CACHE: f64 = 0.9;

/// What the cell was meant to be.
#[derive(Clone, Debug, Default)]
pub(crate) struct Intent {
    pub(crate) is_prefill: bool,
    /// The requests come from a mix or a file, so the lengths here are means.
    pub(crate) is_varied: bool,
    pub(crate) is_open: bool,
    pub(crate) has_pauses: bool,
    /// The cap on requests in flight is the user's, and not what the agents can carry.
    pub(crate) has_own_cap: bool,
    pub(crate) classes: Vec<String>,
    pub(crate) slo: Option<Slo>,
    /// In an open loop, the most that were open over any second.
    pub(crate) streams: u32,
    pub(crate) prompt_tokens: u32,
    pub(crate) shared_tokens: u32,
    /// The chat template's tokens, which any prompt may find cached.
    pub(crate) template_tokens: u32,
    pub(crate) max_tokens: u32,
    pub(crate) is_warm: bool,
    pub(crate) respects_eos: bool,
    pub(crate) wants_no_thinking: bool,
    /// The most streams at which no replica keeps one waiting.
    pub(crate) running_limit: Option<u32>,
    pub(crate) replicas: Vec<String>,
    /// The tokens a chunk of each replica's trial reply; 1 unless it had only a final count.
    pub(crate) chunk_sizes: Vec<f64>,
    /// Of real prompts that the server can't be told to forget, how many it hasn't been sent yet.
    pub(crate) unseen_rows: Option<u64>,
    pub(crate) server: Server,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) intent: Intent,
    pub(crate) measured: Measured,
    /// From priming the cache, which sent the same prompts.
    pub(crate) primed: Counts,
    /// Empty if they came from different processes.
    pub(crate) readings: Readings,
    pub(crate) has_mixed_readings: bool,
    pub(crate) total: Series,
    pub(crate) counts: Counts,
    /// In seconds since the start.
    pub(crate) window: Range<f64>,
}

impl Evidence {
    pub(crate) fn new(
        mut intent: Intent,
        measured: Measured,
        primed: Counts,
        readings: Readings,
    ) -> Self {
        let total = Series::total(measured.parts.iter().flat_map(|part| part.series.values()));
        let window = match measured.window {
            Some(window) if window.length_ns > 0 => {
                f64::from(window.start_s)..f64::from(window.start_s) + seconds(window.length_ns)
            }
            _ => total
                .first_send_ns
                .zip(total.last_token_ns)
                .map_or(0.0..0.0, |(first, last)| seconds(first)..seconds(last)),
        };
        if intent.is_open {
            intent.streams = total
                .seconds
                .values()
                .map(|second| seconds(second.open_ns).ceil() as u32 + 1)
                .max()
                .unwrap_or(1);
        }
        let has_mixed_readings = intent.server.is_balanced || !readings.are_consistent();
        let readings = if has_mixed_readings {
            Readings::default()
        } else {
            readings
        };
        Self {
            intent,
            measured,
            primed,
            readings,
            has_mixed_readings,
            counts: total.counts.unwrap_or_default(),
            total,
            window,
        }
    }

    /// It ran for a time, and not for a number of requests.
    pub(crate) fn is_timed(&self) -> bool {
        self.measured
            .window
            .is_none_or(|window| window.length_ns > 0)
    }

    pub(crate) fn length_s(&self) -> f64 {
        self.window.end - self.window.start
    }

    pub(crate) fn started(&self) -> u64 {
        self.counts.completed + self.counts.failed + self.counts.unfinished
    }

    /// What a chunk of a stream without counts is taken to hold, if anything tells.
    pub(crate) fn assumed_tokens_per_chunk(&self) -> Option<f64> {
        let Counts {
            settled_tokens,
            settled_chunks,
            ..
        } = self.counts;
        (settled_chunks > 0)
            .then(|| settled_tokens as f64 / settled_chunks as f64)
            .or(self.intent.server.tokens_per_chunk)
    }

    pub(crate) fn tokens(&self, second: &Second) -> f64 {
        second.tokens as f64
            + second.uncounted_chunks as f64 * self.assumed_tokens_per_chunk().unwrap_or(1.0)
    }

    /// The window holds whole every reply that was counted only at its end, so the count is exact.
    pub(crate) fn is_settled(&self, series: &Series) -> bool {
        let settled_chunks = series.counts.map_or(0, |counts| counts.settled_chunks);
        !self.is_timed() && self.in_window(series).uncounted_chunks == settled_chunks
    }

    /// A part's tokens in the window. Its replies' own counts beat the fleet's mean.
    pub(crate) fn tokens_of(&self, series: &Series) -> f64 {
        let window = self.in_window(series);
        if self.is_settled(series) {
            (window.tokens + series.counts.map_or(0, |counts| counts.settled_tokens)) as f64
        } else {
            self.tokens(&window)
        }
    }

    /// Over the whole attempt; 0 if the server doesn't tell.
    pub(crate) fn preemptions(&self) -> f64 {
        self.readings
            .rise(|reading| reading.preemptions)
            .unwrap_or(0.0)
    }

    pub(crate) fn in_window(&self, series: &Series) -> Second {
        Second::total(
            series
                .seconds
                .range(
                    self.measured
                        .window
                        .map_or(u32::MAX, |window| window.start_s)
                        ..AFTER_WINDOW,
                )
                .map(|(_, second)| second),
        )
    }

    pub(crate) fn second(&self, at: u32) -> Second {
        self.total.seconds.get(&at).copied().unwrap_or_default()
    }

    /// Tokens in each whole second of the window.
    pub(crate) fn tokens_by_second(&self) -> Vec<f64> {
        (self.window.start as u32..self.window.end as u32)
            .map(|at| self.tokens(&self.second(at)))
            .collect()
    }

    /// Those that were taken while all the window's load was on.
    pub(crate) fn under_load<'a, T>(
        &self,
        readings: &'a [(f64, T)],
    ) -> impl Iterator<Item = &'a (f64, T)> {
        readings
            .iter()
            .filter(|(at, _)| (self.window.start.max(0.5)..self.window.end).contains(at))
    }

    pub(crate) fn readings_in_window(&self) -> Vec<&(f64, Reading)> {
        self.under_load(&self.readings.during).collect()
    }

    pub(crate) fn failures(&self, cause: Cause) -> u64 {
        self.total
            .failures
            .get(&cause.into())
            .map_or(0, |failures| failures.count)
    }

    /// A prompt's mean size, by the server's count if it gave one.
    pub(crate) fn prompt_tokens(&self) -> f64 {
        self.counts
            .prompt_tokens
            .checked_div(self.counts.prompts_counted)
            .unwrap_or(self.intent.prompt_tokens.into())
            .max(1) as f64
    }

    /// The part of the prompts' tokens that the server had cached, by its usage or else its metrics.
    pub(crate) fn cached_share(&self) -> Option<f64> {
        let (
            Self {
                counts, readings, ..
            },
            prompt,
        ) = (self, self.prompt_tokens());
        let by_usage = (counts.caches_counted > 0)
            .then(|| counts.cached_tokens as f64 / counts.cache_base_tokens.max(1) as f64);
        // With its prefix cache off, vLLM counts no queries.
        let asked = [
            readings.rise(|reading| reading.cache_query_tokens),
            readings.rise(|reading| reading.prompt_tokens),
        ];
        let asked = asked
            .into_iter()
            .flatten()
            .find(|tokens| *tokens >= prompt / 2.0);
        by_usage.or(readings
            .rise(|reading| reading.cache_hit_tokens)
            .zip(asked)
            .map(|(hits, queries)| hits / queries))
    }

    /// Chunks of several tokens are the only sign of speculation that a server without metrics gives.
    pub(crate) fn may_speculate(&self) -> bool {
        self.speculates()
            || self.readings.before.is_none() && self.observed_tokens_per_chunk() > 1.5
    }

    pub(crate) fn observed_tokens_per_chunk(&self) -> f64 {
        let tokens = if self.intent.is_open {
            self.counts.request_tokens as f64
        } else {
            self.tokens(&self.in_window(&self.total))
        };
        tokens / self.counts.chunks.max(1) as f64
    }

    pub(crate) fn speculates(&self) -> bool {
        let drafted = self
            .readings
            .rise(|reading| reading.draft_tokens)
            .is_some_and(|tokens| tokens > 0.0);
        self.intent.server.speculates || self.counts.speculated > 0 || drafted
    }
}

pub(crate) fn times(series: &Series, metric: Metric) -> Times {
    series
        .histograms
        .get(&metric.into())
        .map(Times::from)
        .unwrap_or_default()
}
