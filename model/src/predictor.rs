//! Predictions, each with its range or its refusal.
//!
//! A range has three sources. The fit is made again without each cell in turn, and asked for that
//! cell: those misses set a margin. Those other fits are also asked the question itself, which
//! shows what the cells leave open. And the server is made a little slower and faster, which widens
//! the range near saturation.

use serde::Serialize;
use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_stats::median;

use crate::evidence::{Evidence, Observation};
use crate::fit::{Fitter, Model};
use crate::outcome::{self, Extent, Figures, Outcome};
use crate::reach::Reach;
use crate::server::Server;
use crate::table::rounds_of;
use crate::traffic::{Intensity, Workload};

const LEAST_CELLS: usize = 3;
/// Of more cells, so many are taken evenly.
const MOST_CELLS: usize = 32;
/// The cells are left out in so many groups at most.
const FOLDS: usize = 8;
/// The least margins, as logarithms, and what is added for each unit of the median miss of a cell
/// that was left out.
const TPOT_MARGIN: f64 = 0.075;
const TTFT_MARGIN: f64 = 0.26;
const MISS_FACTOR: f64 = 1.0;
/// A tail is this many times as uncertain as the median.
const TAIL_FACTOR: f64 = 2.5;
/// Every step may take this many times as long, or as short.
const SPEED_DOUBT: f64 = 1.05;
/// Each prompt has its own acceptance rate.
const SPECULATION_DOUBT: f64 = 1.1;
/// A steady-state load is simulated for this many sessions on a replica, or for so many times those that
/// are open at once.
const SESSIONS: usize = 4000;
const LIFETIMES: f64 = 16.0;
const MOST_SESSIONS: usize = 40_000;
/// The highest rate is looked for between these, in requests a second on a replica.
const LOWEST_RATE: f64 = 0.001;
const HIGHEST_RATE: f64 = 5000.0;
const RATE_PRECISION: f64 = 1.01;

/// The range holds the measured value about nine times in ten.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Of one load. A figure is null if the load is refused, or if it has no steady-state value.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Prediction {
    pub rate_per_s: Option<f64>,
    pub concurrency: Option<u32>,
    /// With the cell to measure.
    pub refused: Option<String>,
    /// The server would fall ever further behind.
    pub overloaded: bool,
    pub output_tokens_per_s: Option<Estimate>,
    pub ttft_ms_mean: Option<Estimate>,
    pub ttft_ms_p50: Option<Estimate>,
    pub ttft_ms_p99: Option<Estimate>,
    pub tpot_ms_mean: Option<Estimate>,
    pub tpot_ms_p50: Option<Estimate>,
}

/// The highest rate that meets an SLO, or why there is none.
pub type BestRate = Result<Estimate, String>;

pub struct Predictor {
    pub evidence: Evidence,
    model: Model,
    /// Each was fitted without some of the cells.
    others: Vec<Server>,
    reach: Reach,
    /// The median miss of a cell that was left out, as a logarithm.
    pub tpot_miss: f64,
    pub ttft_miss: f64,
}

impl Predictor {
    pub fn fit(mut evidence: Evidence) -> Result<Self, String> {
        let count = evidence.cells();
        let has = |figure: fn(&Figures) -> Option<f64>| {
            evidence
                .observations
                .iter()
                .any(|row| figure(&row.seen).is_some())
        };
        if count < LEAST_CELLS
            || !has(|seen| seen.tpot_p50.or(seen.tpot_mean))
            || !has(|seen| seen.ttft_p50.or(seen.ttft_mean))
        {
            return Err(format!(
                "a fit takes {LEAST_CELLS} trusted cells, with a TPOT and with the TTFT of new \
                 prompts, and there are {count} cells. `tokenswarm profile --url URL` measures \
                 them"
            ));
        }
        if count > MOST_CELLS {
            evidence.observations = (0..MOST_CELLS)
                .map(|place| evidence.observations[place * (count - 1) / (MOST_CELLS - 1)].clone())
                .collect();
        }
        let fitter = Fitter::new(&evidence);
        let model = fitter.fit();
        let run = |server: &Server, row: &Observation| {
            outcome::run(
                server,
                evidence.replicas,
                &row.workload,
                &row.load,
                row.extent,
            )
        };

        let all = &evidence.observations;
        let folds = FOLDS.min(all.len());
        let mut reach = Reach::default();
        let mut others = Vec::new();
        let (mut tpot_misses, mut ttft_misses) = (Vec::new(), Vec::new());
        for fold in 0..folds {
            let kept: Vec<_> = (0..all.len())
                .filter(|place| place % folds != fold)
                .map(|place| all[place].clone())
                .collect();
            let other = fitter.refit(model, &kept).server;
            for row in all.iter().skip(fold).step_by(folds) {
                let row = fitter.as_sent(&model, row);
                reach.add(&row, &run(&model.server, &row), evidence.replicas);
                let found = run(&other, &row).figures();
                let miss = |figure: fn(&Figures) -> Option<f64>| {
                    Some((figure(&found)? / figure(&row.seen)?).ln().abs())
                };
                tpot_misses
                    .extend(miss(|figures| figures.tpot_p50).or(miss(|figures| figures.tpot_mean)));
                ttft_misses
                    .extend(miss(|figures| figures.ttft_p50).or(miss(|figures| figures.ttft_mean)));
            }
            others.push(other);
        }
        let [tpot_miss, ttft_miss] =
            [tpot_misses, ttft_misses].map(|misses| median(misses).unwrap_or(0.0));
        Ok(Self {
            evidence,
            model,
            others,
            reach,
            tpot_miss,
            ttft_miss,
        })
    }

    /// Where replies stop short of their cap, that is less than the workload's own.
    pub fn output_tokens(&self, workload: &Workload) -> f64 {
        self.as_served(workload).output_tokens()
    }

    /// As this deployment would serve it.
    fn as_served(&self, workload: &Workload) -> Workload {
        let served = workload
            .spread(self.model.spread)
            .scaled(1.0, self.evidence.output_share.unwrap_or(1.0));
        if self.evidence.caches == Some(true) {
            served
        } else {
            served.cached(0.0)
        }
    }

    fn run(&self, server: &Server, workload: &Workload, load: &Intensity) -> Outcome {
        let replicas = self.evidence.replicas;
        let run = |extent| outcome::run(server, replicas, workload, load, extent);
        let steady_state = |open: f64| {
            Extent::SteadyState(
                replicas as usize * ((LIFETIMES * open) as usize).clamp(SESSIONS, MOST_SESSIONS),
            )
        };
        match *load {
            // A table's rows are whole runs, and a question about them means the same.
            Intensity::Streams(streams) if self.evidence.is_table => run(rounds_of(streams)),
            Intensity::Streams(streams) => run(steady_state(streams.div_ceil(replicas).into())),
            Intensity::Replay(ref times) => run(Extent::Whole(times.len())),
            Intensity::Rate(..) => {
                let first = run(steady_state(0.0));
                let open = first.batch(0.5);
                if LIFETIMES * open > SESSIONS as f64 {
                    run(steady_state(open))
                } else {
                    first
                }
            }
        }
    }

    /// As a factor.
    fn margin(&self, time: LimitedTime) -> f64 {
        if time == LimitedTime::Ttft {
            TTFT_MARGIN + MISS_FACTOR * self.ttft_miss
        } else {
            TPOT_MARGIN + MISS_FACTOR * self.tpot_miss
        }
        .exp()
    }

    /// A faster server, and a slower one.
    fn bounds(&self) -> [Server; 2] {
        let doubt = if self.evidence.speculates {
            SPECULATION_DOUBT
        } else {
            SPEED_DOUBT
        };
        [1.0 / doubt, doubt].map(|factor| self.model.server.slowed(factor))
    }

    pub fn predict(&self, workload: &Workload, load: &Intensity) -> Prediction {
        let mut prediction = match load {
            Intensity::Streams(streams) => Prediction {
                concurrency: Some(*streams),
                ..Prediction::default()
            },
            Intensity::Rate(rate, _) => Prediction {
                rate_per_s: Some(*rate),
                ..Prediction::default()
            },
            Intensity::Replay(_) => Prediction::default(),
        };
        prediction.refused = self.reach.refuse_requests(workload, &self.evidence);
        if prediction.refused.is_some() {
            return prediction;
        }
        let workload = self.as_served(workload);
        let outcome = self.run(&self.model.server, &workload, load);
        prediction.refused = self
            .reach
            .refuse_load(&workload, load, &outcome, &self.evidence);
        if prediction.refused.is_some() {
            return prediction;
        }

        let likeliest = outcome.figures();
        let [faster, slower] = self
            .bounds()
            .map(|server| self.run(&server, &workload, load).figures());
        let others: Vec<_> = self
            .others
            .iter()
            .map(|server| self.run(server, &workload, load).figures())
            .collect();
        let estimate = |figure: fn(&Figures) -> Option<f64>, margin: f64| {
            let value = figure(&likeliest)?;
            let distance =
                |figures: &Figures| figure(figures).map_or(0.0, |other| (other / value).ln());
            let left_open = others
                .iter()
                .map(|figures| distance(figures).abs())
                .fold(0.0, f64::max);
            let [one, other] = [&faster, &slower].map(distance);
            let [below, above] = [one.min(other).min(0.0), one.max(other).max(0.0)]
                .map(|by_speed| (margin.ln() + by_speed.hypot(left_open)).exp());
            Some(Estimate {
                value,
                low: value / below,
                high: value * above,
            })
        };
        let (of_ttft, of_tpot) = (
            self.margin(LimitedTime::Ttft),
            self.margin(LimitedTime::Tpot),
        );
        prediction.overloaded = outcome.is_overloaded;
        prediction.output_tokens_per_s = estimate(|figures| figures.throughput, of_tpot);
        if !outcome.is_overloaded {
            prediction.ttft_ms_mean = estimate(|figures| figures.ttft_mean, of_ttft);
            prediction.ttft_ms_p50 = estimate(|figures| figures.ttft_p50, of_ttft);
            prediction.ttft_ms_p99 =
                estimate(|figures| figures.ttft_p99, of_ttft.powf(TAIL_FACTOR));
            prediction.tpot_ms_mean = estimate(|figures| figures.tpot_mean, of_tpot);
            prediction.tpot_ms_p50 = estimate(|figures| figures.tpot_p50, of_tpot);
        }
        prediction
    }

    pub fn best_rate(&self, workload: &Workload, gaps: Gaps, slo: &Slo) -> BestRate {
        let is_unknown = |time| matches!(time, LimitedTime::FirstAnswer | LimitedTime::ChunkGap);
        if let Some(clause) = slo
            .clauses
            .iter()
            .find(|clause| clause.limit.is_some_and(|limit| is_unknown(limit.time)))
        {
            return Err(format!(
                "the model has no figure for {}. Limit ttft, tpot or latency, or run \
                 `tokenswarm search`",
                clause.text
            ));
        }
        if slo.limits().is_empty() {
            return Err("the model has no failures. Limit ttft, tpot or latency too".into());
        }
        if let Some(reason) = self.reach.refuse_requests(workload, &self.evidence) {
            return Err(reason);
        }
        let workload = self.as_served(workload);
        let highest = |server: &Server, caution: f64| {
            let meets = |rate| {
                self.run(server, &workload, &Intensity::Rate(rate, gaps))
                    .meets(slo, |time| self.margin(time).powf(caution))
            };
            highest_rate(self.evidence.replicas, meets)
        };
        let value = highest(&self.model.server, 0.0);
        if value == 0.0 {
            return Err(format!("even one request at a time would miss {slo}"));
        }
        let load = Intensity::Rate(value, gaps);
        let at_that_rate = self.run(&self.model.server, &workload, &load);
        if let Some(reason) =
            self.reach
                .refuse_load(&workload, &load, &at_that_rate, &self.evidence)
        {
            return Err(format!("at the highest rate, {reason}"));
        }
        let [faster, slower] = self.bounds();
        // Where the SLO holds up to saturation, only the capacity's own margin is left.
        let of_capacity = self.margin(LimitedTime::Tpot) * SPEED_DOUBT.powi(2);
        Ok(Estimate {
            value,
            low: highest(&slower, 1.0).min(value / of_capacity),
            high: highest(&faster, -1.0).max(value * of_capacity),
        })
    }
}

/// 0 if none meets it.
fn highest_rate(replicas: u32, meets: impl Fn(f64) -> bool) -> f64 {
    let [mut low, mut high] = [LOWEST_RATE, HIGHEST_RATE].map(|rate| rate * f64::from(replicas));
    if !meets(low) {
        return 0.0;
    }
    while high > low * RATE_PRECISION {
        let middle = (low * high).sqrt();
        if meets(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
