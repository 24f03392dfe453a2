//! What a search found. Its probes are the result's cells, in the order in which they ran.

use serde::{Deserialize, Serialize};

/// The highest load that meets the SLO.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Search {
    pub outcome: SearchOutcome,
    /// One of these two, if any load was confirmed.
    pub best_rate_per_s: Option<f64>,
    pub best_concurrency: Option<u32>,
    /// Places in `cells`: the probe that confirms the answer, and the lightest that failed above it.
    pub confirming_cell: Option<usize>,
    pub failing_cell: Option<usize>,
    /// The probe with the most throughput for its latency.
    pub knee_cell: Option<usize>,
    /// The clauses and checks that failed in `failing_cell`.
    pub gave_way: Vec<String>,
    /// All this in sentences.
    pub summary: Vec<String>,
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
