//! How many replicas a demand takes, and what they cost.

mod capacity;
mod demand;
mod render;
mod spells;

use capacity::{Capacity, Refusal};
pub use demand::Demand;
use serde::Serialize;
pub use spells::{SpellCounter, Spells};
use tokenswarm_common::result::Run;
use tokenswarm_common::units::{counted, figure, percent, rate};

/// What holds for every option.
#[derive(Clone, Debug)]
pub struct Question {
    pub demand: Demand,
    /// The share of a replica's capacity that is to be used.
    pub utilization: f64,
    pub spare: u32,
    pub gpus_per_node: u32,
}

/// One measured set-up.
pub struct Candidate<'a> {
    pub name: String,
    pub run: &'a Run,
    /// Behind the URLs that were measured.
    pub replicas: u32,
    pub gpus_per_replica: f64,
    /// For a GPU-hour.
    pub price: Option<f64>,
    /// For a GPU, in place of any that were measured.
    pub watts: Option<f64>,
}

/// The output of `tokenswarm plan --json`.
#[derive(Debug, Serialize)]
pub struct Plan {
    format_version: u32,
    /// In words.
    demand: String,
    demand_peak: f64,
    /// Also that of each option's capacity.
    demand_unit: &'static str,
    utilization: f64,
    spare: u32,
    /// The cheapest first, or without prices the one with the fewest GPUs. Mere bounds come last.
    pub options: Vec<Sizing>,
    pub unanswered: Vec<Unanswered>,
    assumptions: Vec<String>,
}

/// A result that can't answer the question.
#[derive(Debug, Serialize)]
pub struct Unanswered {
    pub name: String,
    /// With the run that would.
    pub reason: String,
    /// It would have, if its cell could be trusted.
    #[serde(rename = "untrusted")]
    pub is_untrusted: bool,
}

/// What one set-up would take. For a demand that varies, these are for its peak.
#[derive(Debug, Serialize)]
pub struct Sizing {
    name: String,
    simulated: bool,
    /// The cell that it builds on.
    cell: String,
    /// The measurement leaves out prefill, so more may be needed.
    #[serde(rename = "lower_bound")]
    is_lower_bound: bool,
    /// No heavier load made the server give way, so fewer may do.
    #[serde(rename = "server_may_hold_more")]
    may_hold_more: bool,
    capacity_per_replica: f64,
    replicas: u64,
    /// At the two ends of the capacity's interval.
    replicas_range: [u64; 2],
    gpus: f64,
    nodes: u64,
    gpu_kilowatts: Option<f64>,
    cost_per_hour: Option<f64>,
    cost_per_million_output_tokens: Option<f64>,
    /// Null unless the demand varies.
    over_time: Option<OverTime>,
    arithmetic: Vec<String>,
}

/// With the replicas scaled to each spell.
#[derive(Debug, Serialize)]
struct OverTime {
    spell_s: Option<f64>,
    replicas: Vec<u64>,
    mean_replicas: f64,
    mean_gpus: f64,
    mean_cost_per_hour: Option<f64>,
    mean_cost_per_million_output_tokens: Option<f64>,
}

/// Ranks the candidates.
pub fn plan(question: &Question, candidates: &[Candidate]) -> Plan {
    let (mut options, mut unanswered) = (Vec::new(), Vec::new());
    for candidate in candidates {
        match capacity::of(candidate.run, &question.demand) {
            Ok(capacity) => options.push(size(question, candidate, capacity)),
            Err(Refusal {
                is_untrusted,
                reason,
            }) => unanswered.push(Unanswered {
                name: candidate.name.clone(),
                reason,
                is_untrusted,
            }),
        }
    }
    options.sort_by(|a, b| {
        a.is_lower_bound
            .cmp(&b.is_lower_bound)
            .then(
                a.cost_per_hour
                    .unwrap_or(a.gpus)
                    .total_cmp(&b.cost_per_hour.unwrap_or(b.gpus)),
            )
            .then(b.capacity_per_replica.total_cmp(&a.capacity_per_replica))
    });
    let assumptions = [
        Some("Your requests are like the measured ones, and a balancer spreads them evenly, so capacity grows in step with replicas.".into()),
        Some(format!("A node has {}, and no replica that fits in one is split over two.", counted(question.gpus_per_node.into(), "GPU"))),
        options.iter().any(|option| option.gpu_kilowatts.is_some()).then(|| "Power is the GPUs' alone, each at the measured load: no hosts, network or cooling.".into()),
        matches!(question.demand, Demand::Spells(_)).then(|| "Demand is even within a spell, and replicas start and stop at its edges. At least one always runs. The options are for the peak's fleet, held all the time.".into()),
        candidates.iter().all(|candidate| candidate.price.is_none()).then(|| "There are no costs without --gpu-price.".into()),
    ];
    let (utilization, spare) = (question.utilization, question.spare);
    Plan {
        format_version: 1,
        demand: question.demand.to_string(),
        demand_peak: question.demand.peak(),
        demand_unit: question.demand.unit(),
        utilization,
        spare,
        options,
        unanswered,
        assumptions: assumptions.into_iter().flatten().collect(),
    }
}

fn size(question: &Question, candidate: &Candidate, capacity: Capacity) -> Sizing {
    let (behind, each) = (f64::from(candidate.replicas), candidate.gpus_per_replica);
    // A quotient that is whole on paper may come out a hair above.
    let up = |value: f64| (value - 1e-9).ceil().max(1.0) as u64;
    let needed = |demand: f64, capacity: f64| {
        up(demand / (capacity / behind * question.utilization))
            .saturating_add(question.spare.into())
    };
    let (peak, unit) = (question.demand.peak(), question.demand.unit());
    let (replicas, one) = (needed(peak, capacity.value), capacity.value / behind);
    let (gpus, node) = (replicas as f64 * each, f64::from(question.gpus_per_node));
    let nodes = if each <= node {
        up(replicas as f64 / (node / each + 1e-9).floor())
    } else {
        replicas.saturating_mul(up(each / node))
    };
    let measured = capacity
        .cell
        .gpu
        .as_ref()
        .filter(|gpu| !gpu.may_be_stale && f64::from(gpu.gpus) == behind * each);
    let watts = candidate
        .watts
        .or(measured.and_then(|gpu| Some(gpu.watts? / f64::from(gpu.gpus))));
    let cost_per_hour = candidate.price.map(|price| price * gpus);
    let tokens_per_s = question.demand.mean() * capacity.tokens_per_s_a_unit;
    let cost_per_million_output_tokens = cost_per_hour
        .filter(|_| tokens_per_s > 0.0)
        .map(|cost| cost / (tokens_per_s * 3600.0) * 1e6);

    let mut arithmetic = capacity.basis.clone();
    arithmetic.push(format!(
        "One replica holds {} / {behind} = {} {unit} ({} to {}).",
        rate(capacity.value),
        rate(one),
        figure(capacity.range.low / behind),
        figure(capacity.range.high / behind)
    ));
    arithmetic.push(format!(
        "Replicas = ceil({} / ({} x {})) + {} = {replicas}, and GPUs = {replicas} x {each} = {}.",
        rate(peak),
        rate(one),
        percent(question.utilization),
        question.spare,
        rate(gpus)
    ));
    arithmetic.extend(candidate.price.zip(cost_per_hour).map(|(price, cost)| {
        format!(
            "An hour costs {} x {price} = {cost:.2}, for {} output tokens.",
            rate(gpus),
            figure(tokens_per_s * 3600.0)
        )
    }));
    arithmetic.extend(watts.map(|watts| format!("Power is {} x {} W.", rate(gpus), figure(watts))));
    let over_time = question.demand.spells().map(|spells| {
        let replicas: Vec<_> = spells
            .rates
            .iter()
            .map(|demand| needed(*demand, capacity.value))
            .collect();
        let mean_replicas =
            replicas.iter().map(|count| *count as f64).sum::<f64>() / replicas.len() as f64;
        OverTime {
            spell_s: spells.spell_s,
            mean_replicas,
            mean_gpus: mean_replicas * each,
            mean_cost_per_million_output_tokens: cost_per_million_output_tokens.map(|cost| {
                cost * mean_replicas / replicas.iter().copied().max().unwrap_or(1) as f64
            }),
            mean_cost_per_hour: candidate.price.map(|price| price * mean_replicas * each),
            replicas,
        }
    });
    Sizing {
        name: candidate.name.clone(),
        simulated: candidate.run.target.simulated,
        cell: capacity.cell.label(),
        is_lower_bound: capacity.is_upper_bound,
        may_hold_more: capacity.may_hold_more,
        capacity_per_replica: one,
        replicas,
        replicas_range: [
            needed(peak, capacity.range.high),
            needed(peak, capacity.range.low),
        ],
        gpus,
        nodes,
        gpu_kilowatts: watts.map(|watts| watts * gpus / 1000.0),
        cost_per_hour,
        cost_per_million_output_tokens,
        over_time,
        arithmetic,
    }
}
