//! What a plan is asked.

use tokenswarm_common::result::Run;
use tokenswarm_model::BestRate;

use super::demand::Demand;

/// What holds for every option.
#[derive(Clone, Debug)]
pub struct Question {
    pub demand: Demand,
    /// The share of a replica's capacity that is to be used.
    pub utilization: f64,
    pub spare: u32,
    /// So many whole nodes may be lost.
    pub spare_nodes: u32,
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
    /// The plan is to rest on this, and not on the run's cells.
    pub predicted: Option<Predicted>,
}

/// What a model of the set-up says.
pub struct Predicted {
    /// Of all the replicas that were measured.
    pub rate_per_s: BestRate,
    pub slo: String,
    /// The means of the requests that it is for.
    pub prompt_tokens: f64,
    pub output_tokens: f64,
    /// The search that would measure it.
    pub confirm: String,
    pub notes: Vec<String>,
}
