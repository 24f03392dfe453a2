//! From a measured capacity to replicas, GPUs, power and cost.

use super::demand::{Demand, Work};
use serde::Serialize;
use tokenswarm_common::result::Cell;
use tokenswarm_common::units::counted;
use tokenswarm_common::units::{figure, percent, rate};

use super::capacity::Capacity;
use super::periods::Periods;
use super::question::{Candidate, Question};

/// A quotient that is whole on paper may come out this far off.
const ROUNDING: f64 = 1e-9;
const HOUR_S: f64 = 3600.0;
/// A plan also gives the replicas for so many times the demand, and at these utilizations.
const DEMAND_FACTORS: [f64; 4] = [0.5, 1.0, 1.5, 2.0];
const UTILIZATIONS: [f64; 3] = [0.5, 0.7, 0.9];

/// What one set-up would take. For a demand that varies, these are for its peak.
#[derive(Debug, Serialize)]
pub struct Sizing {
    pub(super) name: String,
    pub(super) simulated: bool,
    /// The cell that it builds on, or `predicted`.
    cell: String,
    /// It rests on a prediction, and not on a measurement.
    pub(super) predicted: bool,
    /// The command that would confirm that.
    pub(super) confirm: Option<String>,
    /// The measurement leaves out prefill, so more may be needed.
    #[serde(rename = "lower_bound")]
    pub(super) is_lower_bound: bool,
    /// No heavier load made the server give way, so fewer may do.
    #[serde(rename = "server_may_hold_more")]
    pub(super) may_hold_more: bool,
    pub(super) capacity_per_replica: f64,
    pub(super) replicas: u64,
    /// At the two ends of the capacity's interval.
    pub(super) replicas_range: [u64; 2],
    pub(super) gpus: f64,
    pub(super) nodes: u64,
    pub(super) gpu_kilowatts: Option<f64>,
    pub(super) cost_per_hour: Option<f64>,
    pub(super) cost_per_million_output_tokens: Option<f64>,
    /// Of embeddings and rerank: a million inputs, or their tokens. Of transcription: an hour of
    /// audio.
    pub(super) cost_per_unit_of_work: Option<f64>,
    /// What a GPU holds of agents' sessions, and a megawatt of GPUs, before any headroom.
    pub(super) sessions_per_gpu: Option<f64>,
    pub(super) sessions_per_megawatt: Option<f64>,
    /// Null unless the demand varies.
    pub(super) over_time: Option<OverTime>,
    /// For other demands and utilizations, by demand and then by utilization.
    pub(super) sensitivity: Vec<Variant>,
    pub(super) arithmetic: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Variant {
    pub(super) demand_peak: f64,
    pub(super) utilization: f64,
    pub(super) replicas: u64,
    pub(super) gpus: f64,
}

/// With the replicas scaled to each period.
#[derive(Debug, Serialize)]
pub(super) struct OverTime {
    #[serde(rename = "spell_s")]
    pub(super) period_s: Option<f64>,
    pub(super) replicas: Vec<u64>,
    pub(super) mean_replicas: f64,
    pub(super) mean_gpus: f64,
    pub(super) mean_cost_per_hour: Option<f64>,
    pub(super) mean_cost_per_million_output_tokens: Option<f64>,
}

impl Sizing {
    pub(super) fn of(question: &Question, candidate: &Candidate, capacity: &Capacity) -> Self {
        let sums = Sums {
            question,
            candidate,
            capacity,
        };
        let peak = question.demand.peak();
        Self {
            name: candidate.name.clone(),
            simulated: candidate.run.target.simulated,
            cell: capacity.cell.map_or("predicted".into(), Cell::label),
            predicted: candidate.predicted.is_some(),
            confirm: candidate
                .predicted
                .as_ref()
                .map(|predicted| predicted.confirm.clone()),
            sensitivity: sums.sensitivity(),
            is_lower_bound: capacity.is_upper_bound,
            may_hold_more: capacity.may_hold_more,
            capacity_per_replica: sums.per_replica(capacity.range.low),
            replicas: sums.replicas(),
            replicas_range: [
                sums.needed(peak, capacity.range.high),
                sums.needed(peak, capacity.range.low),
            ],
            gpus: sums.gpus(),
            nodes: sums.nodes(),
            gpu_kilowatts: sums.watts_a_gpu().map(|watts| watts * sums.gpus() / 1000.0),
            cost_per_hour: sums.cost_per_hour(),
            cost_per_million_output_tokens: sums.cost_per_million_tokens(),
            cost_per_unit_of_work: sums.cost_of_work().map(|(cost, _)| cost),
            sessions_per_gpu: sums.sessions_per_gpu(),
            sessions_per_megawatt: sums.sessions_per_megawatt(),
            over_time: question
                .demand
                .periods()
                .map(|periods| sums.over_time(periods)),
            arithmetic: sums.in_words(),
        }
    }
}

struct Sums<'a> {
    question: &'a Question,
    candidate: &'a Candidate<'a>,
    capacity: &'a Capacity<'a>,
}

/// To four significant digits, without idle ones.
fn shortened(value: f64) -> String {
    rate(format!("{value:.3e}").parse().unwrap_or(value))
}

fn round_up(value: f64) -> u64 {
    (value - ROUNDING).ceil().max(1.0) as u64
}

impl Sums<'_> {
    fn per_replica(&self, capacity: f64) -> f64 {
        capacity / f64::from(self.candidate.replicas)
    }

    /// The replicas for a demand, if those that were measured hold `capacity` together.
    fn needed(&self, demand: f64, capacity: f64) -> u64 {
        self.needed_at(self.question.utilization, demand, capacity)
    }

    fn needed_at(&self, utilization: f64, demand: f64, capacity: f64) -> u64 {
        let usable = self.per_replica(capacity) * utilization;
        round_up(demand / usable)
            .saturating_add(self.question.spare.into())
            .saturating_add(self.on_lost_nodes())
    }

    /// The replicas that go with the nodes that may be lost. One that spans nodes goes with any of
    /// them.
    fn on_lost_nodes(&self) -> u64 {
        self.replicas_a_node()
            .max(1)
            .saturating_mul(self.question.spare_nodes.into())
    }

    fn replicas_a_node(&self) -> u64 {
        (f64::from(self.question.gpus_per_node) / self.candidate.gpus_per_replica + ROUNDING)
            .floor() as u64
    }

    fn sensitivity(&self) -> Vec<Variant> {
        let mut utilizations = [&UTILIZATIONS[..], &[self.question.utilization]].concat();
        utilizations.sort_by(f64::total_cmp);
        utilizations.dedup();
        let mut variants = Vec::new();
        for demand_peak in DEMAND_FACTORS.map(|factor| factor * self.question.demand.peak()) {
            for utilization in utilizations.iter().copied() {
                let replicas = self.needed_at(utilization, demand_peak, self.capacity.range.low);
                variants.push(Variant {
                    demand_peak,
                    utilization,
                    replicas,
                    gpus: replicas as f64 * self.candidate.gpus_per_replica,
                });
            }
        }
        variants
    }

    fn replicas(&self) -> u64 {
        self.needed(self.question.demand.peak(), self.capacity.range.low)
    }

    fn gpus(&self) -> f64 {
        self.replicas() as f64 * self.candidate.gpus_per_replica
    }

    fn nodes(&self) -> u64 {
        let replica_gpus = self.candidate.gpus_per_replica;
        let node_gpus = f64::from(self.question.gpus_per_node);
        if replica_gpus > node_gpus {
            return self
                .replicas()
                .saturating_mul(round_up(replica_gpus / node_gpus));
        }
        self.replicas().div_ceil(self.replicas_a_node())
    }

    /// As given, or as measured if the watched GPUs were those that served.
    fn watts_a_gpu(&self) -> Option<f64> {
        let candidate = self.candidate;
        if candidate.watts.is_some() {
            return candidate.watts;
        }
        let measured = self.capacity.cell?.gpu.as_ref()?;
        let watched = f64::from(measured.gpus);
        if measured.may_be_stale
            || watched != f64::from(candidate.replicas) * candidate.gpus_per_replica
        {
            return None;
        }
        Some(measured.watts? / watched)
    }

    fn sessions_per_gpu(&self) -> Option<f64> {
        self.candidate
            .run
            .workload
            .sessions
            .then(|| self.per_replica(self.capacity.range.low) / self.candidate.gpus_per_replica)
    }

    fn sessions_per_megawatt(&self) -> Option<f64> {
        Some(self.sessions_per_gpu()? / self.watts_a_gpu().filter(|watts| *watts > 0.0)? * 1e6)
    }

    /// With what it is the cost of.
    fn cost_of_work(&self) -> Option<(f64, &'static str)> {
        let Demand::Work(work, per_s) = self.question.demand else {
            return None;
        };
        let (amount, name) = match work {
            Work::Inputs => (1e6, "A million inputs cost"),
            Work::InputTokens => (1e6, "A million input tokens cost"),
            Work::AudioSeconds => (HOUR_S, "An hour of audio costs"),
        };
        Some((self.cost_per_hour()? / (per_s * HOUR_S) * amount, name))
    }

    fn cost_per_hour(&self) -> Option<f64> {
        Some(self.candidate.price? * self.gpus())
    }

    fn tokens_per_hour(&self) -> f64 {
        self.question.demand.mean() * self.capacity.tokens_per_s_a_unit * HOUR_S
    }

    fn cost_per_million_tokens(&self) -> Option<f64> {
        let cost = self.cost_per_hour()?;
        let tokens = self.tokens_per_hour();
        (tokens > 0.0).then(|| cost / tokens * 1e6)
    }

    fn over_time(&self, periods: &Periods) -> OverTime {
        let replicas: Vec<_> = periods
            .rates
            .iter()
            .map(|demand| self.needed(*demand, self.capacity.range.low))
            .collect();
        let mean_replicas =
            replicas.iter().map(|count| *count as f64).sum::<f64>() / replicas.len() as f64;
        let replica_gpus = self.candidate.gpus_per_replica;
        OverTime {
            period_s: periods.length_s,
            replicas,
            mean_replicas,
            mean_gpus: mean_replicas * replica_gpus,
            mean_cost_per_hour: self
                .candidate
                .price
                .map(|price| price * mean_replicas * replica_gpus),
            mean_cost_per_million_output_tokens: self
                .cost_per_million_tokens()
                .map(|cost| cost * mean_replicas / self.replicas() as f64),
        }
    }

    fn in_words(&self) -> Vec<String> {
        let Self {
            question,
            candidate,
            capacity,
        } = self;
        let one = shortened(self.per_replica(capacity.range.low));
        let replicas = self.replicas();
        let gpus = rate(self.gpus());
        let mut sentences = capacity.basis.clone();
        let perhaps = if capacity.range.high > capacity.range.low {
            format!(
                ", and perhaps {}",
                figure(self.per_replica(capacity.range.high))
            )
        } else {
            String::new()
        };
        sentences.push(format!(
            "One replica holds at least {} / {} = {one} {}{perhaps}.",
            shortened(capacity.range.low),
            candidate.replicas,
            question.demand.unit(),
        ));
        sentences.push(format!(
            "Replicas = ceil({} / ({one} x {})) + {} = {replicas}, and GPUs = {replicas} x {} = \
             {gpus}.",
            shortened(question.demand.peak()),
            percent(question.utilization),
            self.on_lost_nodes().saturating_add(question.spare.into()),
            candidate.gpus_per_replica
        ));
        if question.spare_nodes > 0 {
            sentences.push(format!(
                "That allows for {} on {} of {} GPUs (--gpus-per-node).",
                counted(self.on_lost_nodes(), "replica"),
                counted(question.spare_nodes.into(), "lost node"),
                question.gpus_per_node
            ));
        }
        if let Some((price, cost)) = candidate.price.zip(self.cost_per_hour()) {
            let tokens = self.tokens_per_hour();
            let output = if tokens > 0.0 {
                format!(", for {} output tokens", figure(tokens))
            } else {
                String::new()
            };
            sentences.push(format!(
                "An hour costs {gpus} x {price} = {cost:.2}{output}."
            ));
        }
        if let Some((cost, what)) = self.cost_of_work() {
            sentences.push(format!("{what} {}.", figure(cost)));
        }
        if let Some(sessions) = self.sessions_per_gpu() {
            let by_power = self.sessions_per_megawatt().map_or(
                ". Give --gpu-watts for the sessions of a megawatt".into(),
                |sessions| format!(", and a megawatt of GPUs {}", figure(sessions)),
            );
            sentences.push(format!(
                "A GPU holds {} sessions{by_power}.",
                figure(sessions)
            ));
        }
        if let Some(watts) = self.watts_a_gpu() {
            sentences.push(format!("Power is {gpus} x {} W.", figure(watts)));
        }
        sentences
    }
}
