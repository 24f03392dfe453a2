//! What a plan is asked.

use tokenswarm_common::result::Run;
use tokenswarm_model::{BestLoad, Played, Routing, Unplayed};

use super::demand::Demand;

/// What holds for every option.
#[derive(Clone, Debug)]
pub struct Question {
    pub demand: Demand,
    /// The share of a replica's capacity that is to be used, if the user says.
    pub utilization: Option<f64>,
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
    /// With a trace and an SLO: how it fared on a model of the fleet. A plan rests on that if it can.
    pub played: Option<Result<Played, Unplayed>>,
    /// The command that would confirm that.
    pub replay: Option<String>,
    pub what_ifs: Vec<WhatIf>,
}

/// By the model, the fleet would have to be `factor` times as large.
#[derive(Clone, Copy)]
pub struct WhatIf {
    pub change: Assumption,
    pub factor: f64,
}

#[derive(Clone, Copy)]
pub enum Assumption {
    /// With the shape of their gamma distribution.
    Arrivals(f64),
    Routing(Routing),
}

/// What a model of the set-up says.
pub struct Predicted {
    /// Of all the replicas that were measured.
    pub load: BestLoad,
    pub routing: Routing,
    /// At that load, for each user or session.
    pub tokens_per_s_a_stream: f64,
    pub slo: String,
    /// The means of the requests that it is for.
    pub prompt_tokens: f64,
    pub output_tokens: f64,
    /// The search that would measure it.
    pub confirm: String,
    pub notes: Vec<String>,
}
