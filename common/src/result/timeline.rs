//! A cell over time. Times count from the start of its window.

use serde::{Deserialize, Serialize};

/// A part of a cell's window. Tokens and ends count when they came. All else is of the requests
/// that were planned in it or, in a closed loop, sent in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Period {
    pub start_s: f64,
    pub length_s: f64,
    /// The rates are null in a period of no length.
    pub offered_requests_per_s: Option<f64>,
    /// Completed requests.
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub failed: u64,
    /// They had no token when they were cut off, given up or held back.
    pub unanswered: u64,
    /// In an open loop, TTFT and latency count from the planned send.
    pub ttft_ms: Percentiles,
    pub tpot_ms: Percentiles,
    pub latency_ms: Percentiles,
    pub slo_attainment: Option<f64>,
    /// The mean of the server's gauge.
    pub running: Option<f64>,
    /// The mean of the server's gauge.
    pub waiting: Option<f64>,
    /// The mean of the server's gauge.
    pub kv_usage: Option<f64>,
}

impl Period {
    pub fn end_s(&self) -> f64 {
        self.start_s + self.length_s
    }
}

/// Of a period's own requests, by nearest rank, so under 100 of them make the p99 their slowest.
/// One is null if it falls on a request that never got so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Percentiles {
    pub count: u64,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

/// One of `--stages`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct StageFigures {
    pub from_rate_per_s: f64,
    pub to_rate_per_s: f64,
    #[serde(flatten)]
    pub period: Period,

    /// For how much of it the SLO was missed. Null without an SLO.
    pub missed_s: Option<f64>,
    /// How long the SLO was still missed after it. Null without an SLO, and if the cell ended
    /// before it was seen to hold.
    pub recovery_s: Option<f64>,
}

/// A time in which far more requests missed the SLO than it allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Stretch {
    pub start_s: f64,
    pub end_s: f64,
    pub requests_met: u64,
    pub requests_missed: u64,
    /// The SLO was seen to hold again after it.
    pub recovered: bool,
}
