//! What a search found. Its probes are the result's cells, in the order in which they ran.

use serde::{Deserialize, Serialize};

/// The highest load that meets the SLO.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Search {
    pub outcome: SearchOutcome,
    /// With `--class`, the class whose rate was varied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// What classes sent at rates of their own. The answer and its range leave that out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_rate_per_s: Option<f64>,
    /// One of these two, if any load was confirmed.
    pub best_rate_per_s: Option<f64>,
    pub best_concurrency: Option<u32>,
    /// Holds the true limit 95 times in 100. Null without an answer.
    pub range: Option<LimitRange>,
    /// Places in `cells`: the probe that confirms the answer, and the lightest that failed above
    /// it.
    pub confirming_cell: Option<usize>,
    pub failing_cell: Option<usize>,
    /// The probe with the most throughput for its latency.
    pub knee_cell: Option<usize>,
    /// The clauses and checks that failed in `failing_cell`.
    pub gave_way: Vec<String>,
    /// Its probes were measured by an earlier definition, so its answer compares only with its like.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redefined: bool,
    /// All this in sentences.
    pub summary: Vec<String>,
}

/// In requests a second, or in streams.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LimitRange {
    pub low: f64,
    /// Null if the server never gave way.
    pub high: Option<f64>,
}

/// How a search ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum SearchOutcome {
    /// The server gave way just above the answer.
    Found,
    /// The agents did, so the server may take more.
    FleetLimited,
    /// A quota on the key did, so likewise.
    QuotaLimited,
    /// The highest load that was allowed passed.
    EverythingPasses,
    NothingPasses,
    /// Short probes passed, but no long one.
    #[default]
    Unconfirmed,
}
