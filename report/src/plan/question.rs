//! What a plan is asked.

use tokenswarm_common::result::Run;

use super::demand::Demand;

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
