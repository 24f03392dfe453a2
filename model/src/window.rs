//! A cell's window, played again with its own arrivals and lengths.

use std::ops::{ControlFlow, Range};

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Cell, Slice};
use tokenswarm_common::traffic::{Gaps, schedule};
use tokenswarm_stats::{Sample, Samples};

use crate::batching::Served;
use crate::fleet::{Play, Script};
use crate::outcome::{Figures, Outcome};
use crate::router::Fleet;
use crate::server::Server;
use crate::traffic::Workload;

/// A window is held against the model in so many parts at most.
const MOST_BATCHES: usize = 11;
/// The load goes on for this part of the window after it.
const AFTERWARDS: f64 = 0.5;

/// When a load's sessions begin, and which of its seconds are measured.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// In seconds. Empty in a closed loop.
    arrivals_s: Vec<f64>,
    streams: usize,
    /// Of the batches, in seconds since the load began. An open loop's requests belong where they were sent,
    /// and a closed one's where they ended.
    edges_s: Vec<f64>,
    /// Its throughput is of all these, though a probe that was given up has no times of its last ones.
    whole_s: Range<f64>,
    /// What was measured in each batch.
    pub(crate) slices: Vec<Vec<Slice>>,
}

impl Window {
    pub(crate) fn planned(sessions_per_s: f64, gaps: Gaps, seed: u64, span_s: Range<f64>) -> Self {
        let end_s = span_s.end + AFTERWARDS * (span_s.end - span_s.start);
        let arrivals_s = schedule(sessions_per_s, gaps, seed).map(|ns| ns as f64 / 1e9);
        Self {
            arrivals_s: arrivals_s.take_while(|at_s| *at_s < end_s).collect(),
            streams: 0,
            edges_s: vec![span_s.start, span_s.end],
            whole_s: span_s,
            slices: Vec::new(),
        }
    }

    /// A session has so many turns on average.
    pub(crate) fn of(cell: &Cell, gaps: Gaps, turns: f64) -> Option<Self> {
        let sampling = cell.sampling.as_ref()?;
        let start_s = cell.warmup_s?;
        let span_s = start_s
            ..start_s
                + sampling
                    .slices
                    .iter()
                    .map(|slice| slice.seconds)
                    .sum::<f64>();
        let mut window = match cell.rate_per_s {
            Some(rate) => Self::planned(rate / turns, gaps, sampling.seed?, span_s),
            None => Self {
                arrivals_s: Vec::new(),
                streams: cell.streams() as usize,
                edges_s: Vec::new(),
                whole_s: span_s,
                slices: Vec::new(),
            },
        };
        // Requests that were cut off are in no time.
        let requests = cell.requests?;
        let mut slices = &sampling.slices[..];
        if cell.phase.is_open() && requests.completed < requests.started {
            let is_whole = |slice: &&Slice| {
                let sent = window
                    .arrivals_s
                    .iter()
                    .filter(|at_s| (slice.span[0]..slice.span[1]).contains(at_s));
                slice.served >= sent.count() as f64 && turns == 1.0
            };
            slices = &slices[..slices.iter().take_while(is_whole).count()];
        }
        window.slices = slices
            .chunks(slices.len().div_ceil(MOST_BATCHES).max(1))
            .map(<[Slice]>::to_vec)
            .collect();
        window.edges_s = vec![start_s];
        for batch in &window.slices {
            window.edges_s.push(
                window.edges_s.last()? + batch.iter().map(|slice| slice.seconds).sum::<f64>(),
            );
        }
        Some(window)
    }

    /// No more sessions than these begin in it, if a closed loop's window had so many.
    pub(crate) fn sessions(&self, in_the_window: f64) -> u64 {
        let Range { start, end } = self.whole_s;
        let closed =
            (1.0 + AFTERWARDS) * in_the_window * end / (end - start) + 4.0 * self.streams as f64;
        if self.streams > 0 {
            closed as u64
        } else {
            self.arrivals_s.len() as u64
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.streams == 0
    }

    fn batch_of(&self, request: &Served) -> Option<usize> {
        let at_s = if self.is_open() {
            request.sent
        } else {
            request.last_token
        } / 1000.0;
        let after = self.edges_s.partition_point(|edge_s| *edge_s <= at_s);
        (after < self.edges_s.len()).then_some(after.checked_sub(1)?)
    }

    pub(crate) fn play(&self, server: &Server, fleet: Fleet, workload: &Workload) -> Outcome {
        let script = match self.streams {
            0 => Script::Open {
                first: 0,
                times: &self.arrivals_s,
                unit_ms: 1000.0,
            },
            streams => Script::Lanes(streams),
        };
        let [start, end] = [self.whole_s.start, self.whole_s.end].map(|at_s| 1000.0 * at_s);
        let (mut measured, mut tokens) = (Vec::new(), 0.0);
        let _ = Play {
            server,
            fleet,
            workload,
            script,
            pause_share: 1.0,
        }
        .run(|request| {
            tokens += request.tokens_by(end) - request.tokens_by(start);
            measured.extend(self.batch_of(request).map(|_| *request));
            if !self.is_open() && request.last_token > end + AFTERWARDS * (end - start) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        Outcome {
            measured,
            throughput: 1000.0 * tokens / (end - start),
            is_overloaded: false,
        }
    }

    pub(crate) fn measured(&self, time: LimitedTime) -> Option<Samples> {
        let of_batch = |(batch, slices): (usize, &Vec<Slice>)| {
            Vec::from_iter(
                slices
                    .iter()
                    .flat_map(|slice| slice.samples(time.metric(), batch)),
            )
        };
        Samples::new(
            self.slices.iter().enumerate().flat_map(of_batch),
            self.slices.len(),
        )
    }

    pub(crate) fn modelled(&self, outcome: &Outcome, time: LimitedTime) -> Option<Samples> {
        let sample = |request: &Served| {
            Some(Sample {
                value: request.time_ms(time)?,
                weight: 1.0,
                batch: self.batch_of(request)?,
            })
        };
        Samples::new(
            outcome.measured.iter().filter_map(sample),
            self.edges_s.len() - 1,
        )
    }

    /// Of the batches that have times.
    pub(crate) fn seen(&self, throughput: Option<f64>) -> Figures {
        let [ttfts, tpots] = [LimitedTime::Ttft, LimitedTime::Tpot].map(|time| self.measured(time));
        let median = |samples: &Samples| samples.quantile(0.5);
        Figures {
            throughput,
            ttft_mean: ttfts.as_ref().map(Samples::mean),
            ttft_p50: ttfts.as_ref().map(median),
            tpot_mean: tpots.as_ref().map(Samples::mean),
            tpot_p50: tpots.as_ref().map(median),
            ..Figures::default()
        }
    }

    /// By batch, the mean TTFT and TPOT that were measured.
    pub(crate) fn measured_means(&self) -> Vec<[f64; 2]> {
        let of_batch = |slices: &Vec<Slice>| {
            [LimitedTime::Ttft, LimitedTime::Tpot].map(|time| {
                let samples = slices
                    .iter()
                    .flat_map(|slice| slice.samples(time.metric(), 0));
                Samples::new(samples, 1).map_or(f64::NAN, |samples| samples.mean())
            })
        };
        self.slices.iter().map(of_batch).collect()
    }

    /// The same of the model's requests. A batch without any has no number.
    pub(crate) fn modelled_means(&self, outcome: &Outcome) -> Vec<[f64; 2]> {
        let mut sums = vec![[[0.0; 2]; 2]; self.slices.len()];
        for request in &outcome.measured {
            let Some(own) = self.batch_of(request).and_then(|batch| sums.get_mut(batch)) else {
                continue;
            };
            for ([sum, count], time) in own.iter_mut().zip([LimitedTime::Ttft, LimitedTime::Tpot]) {
                if let Some(millis) = request.time_ms(time) {
                    (*sum, *count) = (*sum + millis, *count + 1.0);
                }
            }
        }
        sums.into_iter()
            .map(|own| own.map(|[sum, count]| sum / count))
            .collect()
    }
}
