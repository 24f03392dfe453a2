//! How many replicas a demand takes, and what they cost.

mod demand;
mod evidence;
mod loaded;
mod periods;
mod predicted;
mod question;
mod sizing;
mod warm;

use std::cmp::Ordering;

pub use demand::{Demand, Work};
pub use evidence::{Basis, Capacity, NextLoad, Refusal};
pub use loaded::{
    class_parts, held_by_probes, output_tokens, prompt_tokens, uneven_spread, work_a_request,
};
pub use periods::{Lengths, Periods};
pub use question::{Assumption, Candidate, Predicted, Question, WhatIf};
pub use sizing::{OverTime, Sizing, Variant};
use tokenswarm_common::result::{CacheMode, Run};
use tokenswarm_model::Unplayed;

pub struct Plan<'a> {
    /// The cheapest first, or without prices the one with the fewest GPUs. Mere bounds come last.
    pub options: Vec<Sizing<'a>>,
    pub refusals: Vec<(&'a Candidate<'a>, Refusal<'a>)>,
}

pub fn plan<'a>(question: &'a Question, candidates: &'a [Candidate]) -> Plan<'a> {
    let mut plan = Plan {
        options: Vec::new(),
        refusals: Vec::new(),
    };
    for candidate in candidates {
        let demand = &question.demand;
        let capacity = match (&candidate.played, &candidate.predicted) {
            _ if candidate.run.speculated_on_made_up_text() => Err(Refusal::MadeUpText),
            (Some(Ok(played)), _) => Ok(predicted::of_played(played, candidate.replicas, demand)),
            (Some(Err(Unplayed::Unservable(reason))), _) => Err(Refusal::Unservable(reason)),
            (Some(Err(Unplayed::Refused(reason))), None)
                if candidate.run.is_profile() || candidate.run.cells.is_empty() =>
            {
                Err(Refusal::NoPrediction(reason))
            }
            (_, Some(predicted)) => predicted::capacity(predicted, demand),
            (_, None) => measured(candidate.run, demand),
        };
        match capacity {
            Ok(capacity) => plan.options.push(Sizing {
                question,
                candidate,
                capacity,
            }),
            Err(refusal) => plan.refusals.push((candidate, refusal)),
        }
    }
    plan.options.sort_by(best_first);
    plan
}

/// What a run's own cells show.
pub fn measured<'a>(run: &'a Run, demand: &Demand) -> Result<Capacity<'a>, Refusal<'a>> {
    if run.is_unchecked() {
        return Err(Refusal::Unchecked);
    }
    if run.is_search() && run.search.is_none() || run.was_search() && !run.complete {
        return Err(Refusal::UnfinishedSearch);
    }
    if run.cells.iter().any(|cell| cell.status.has_run())
        && run.current_cells().all(|cell| !cell.status.has_run())
    {
        return Err(Refusal::ServerChanged);
    }
    if let Some(cell) = run.cells.iter().find(|cell| cell.has_changed_workers()) {
        return Err(Refusal::WorkersChanged(cell));
    }
    let is_warm_matrix = run.workload.is_matrix() && run.workload.has_cache(CacheMode::Warm);
    match demand {
        Demand::Users { context, speed, .. } if is_warm_matrix => {
            warm::capacity(run, *context, *speed)
        }
        _ => loaded::capacity(run, demand),
    }
}

fn best_first(a: &Sizing, b: &Sizing) -> Ordering {
    let cost = |option: &Sizing| option.cost_per_hour().unwrap_or(option.gpus());
    let held = |option: &Sizing| option.per_replica(option.capacity.range.low);
    let by_bound = a
        .capacity
        .is_upper_bound()
        .cmp(&b.capacity.is_upper_bound());
    by_bound
        .then(cost(a).total_cmp(&cost(b)))
        .then(held(b).total_cmp(&held(a)))
}
