//! The options side by side.

use std::cmp::Ordering;

use serde::Serialize;
use tokenswarm_common::result::{CacheMode, Run};
use tokenswarm_common::units::counted;

use super::capacity::{Capacity, Refusal, refuse};
use super::demand::Demand;
use super::predicted;
use super::question::{Candidate, Question};
use super::remedy::remedy;
use super::sizing::Sizing;
use super::{loaded, warm};

/// The output of `tokenswarm plan --json`.
#[derive(Debug, Serialize)]
pub struct Plan {
    format_version: u32,
    /// In words.
    pub(super) demand: String,
    demand_peak: f64,
    /// Also that of each option's capacity.
    pub(super) demand_unit: &'static str,
    pub(super) utilization: f64,
    pub(super) spare: u32,
    pub(super) spare_nodes: u32,
    /// The cheapest first, or without prices the one with the fewest GPUs. Mere bounds come last.
    pub options: Vec<Sizing>,
    pub unanswered: Vec<Unanswered>,
    pub(super) assumptions: Vec<String>,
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

/// Ranks the candidates.
pub fn plan(question: &Question, candidates: &[Candidate]) -> Plan {
    let mut options = Vec::new();
    let mut unanswered = Vec::new();
    for candidate in candidates {
        let capacity = match &candidate.predicted {
            Some(predicted) => predicted::capacity(predicted, &question.demand),
            None => capacity(candidate.run, &question.demand),
        };
        match capacity {
            Ok(capacity) => options.push(Sizing::of(question, candidate, &capacity)),
            Err(refusal) => unanswered.push(Unanswered {
                name: candidate.name.clone(),
                reason: refusal.reason,
                is_untrusted: refusal.is_untrusted,
            }),
        }
    }
    options.sort_by(best_first);
    Plan {
        format_version: 1,
        demand: question.demand.to_string(),
        demand_peak: question.demand.peak(),
        demand_unit: question.demand.unit(),
        utilization: question.utilization,
        spare: question.spare,
        spare_nodes: question.spare_nodes,
        assumptions: assumptions(question, candidates, &options),
        options,
        unanswered,
    }
}

impl Candidate<'_> {
    /// Whether its own cells can answer.
    pub fn has_measured(&self, demand: &Demand) -> bool {
        capacity(self.run, demand).is_ok()
    }
}

fn capacity<'a>(run: &'a Run, demand: &Demand) -> Result<Capacity<'a>, Refusal> {
    if run.is_unchecked() {
        return Err(refuse(format!(
            "it is a result of {}, which can't be checked. Measure with `tokenswarm search`",
            run.tool()
        )));
    }
    if run.is_search() && run.search.is_none() {
        return Err(refuse(
            "its search is unfinished. Finish it with `tokenswarm run --resume` and its folder",
        ));
    }
    let is_warm_matrix = run.workload.is_matrix() && run.workload.has_cache(CacheMode::Warm);
    match demand {
        Demand::Users { context, speed, .. } if is_warm_matrix => {
            warm::capacity(run, *context, *speed).map_err(|refusal| {
                refusal.and(&format!("For the real figure, {}", remedy(run, demand)))
            })
        }
        _ => loaded::capacity(run, demand),
    }
}

fn best_first(a: &Sizing, b: &Sizing) -> Ordering {
    let cost = |option: &Sizing| option.cost_per_hour.unwrap_or(option.gpus);
    a.is_lower_bound
        .cmp(&b.is_lower_bound)
        .then(cost(a).total_cmp(&cost(b)))
        .then(b.capacity_per_replica.total_cmp(&a.capacity_per_replica))
}

fn assumptions(question: &Question, candidates: &[Candidate], options: &[Sizing]) -> Vec<String> {
    let node = counted(question.gpus_per_node.into(), "GPU");
    let mut assumptions = vec![
        "Your requests are like the measured ones, and a balancer spreads them evenly, so \
         capacity grows in step with replicas. One that picks at random, or keeps \
         sessions on one replica, loads some more than others: \
         leave room for that with --utilization."
            .into(),
    ];
    assumptions.push(format!(
        "A node has {node}, and no replica that fits in one is split over two."
    ));
    if question.spare_nodes > 0 {
        assumptions.push(
            "Nodes are filled one after another, and those that are lost are full ones.".into(),
        );
    }
    if options.iter().any(|option| option.gpu_kilowatts.is_some()) {
        assumptions.push(
            "Power is the GPUs' alone, each at the measured load: no hosts, network or cooling."
                .into(),
        );
    }
    if question.demand.periods().is_some() {
        assumptions.push(
            "Demand is even within a period, and replicas start and stop at its edges. At least \
             one always runs. The options are for the peak's fleet, held all the time."
                .into(),
        );
    }
    if candidates.iter().all(|candidate| candidate.price.is_none()) {
        assumptions.push("There are no costs without --gpu-price.".into());
    }
    assumptions
}
