//! The figures that a cell can't tell.

use serde::{Deserialize, Serialize};

/// One such figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Withheld {
    /// Its place in the cell, such as `latency_ms.p90`.
    pub figure: String,
    /// With how to get it.
    pub reason: String,
}
