//! The figures that a cell's samples can't support.

use serde::{Deserialize, Serialize};

/// One such figure. It is null in the cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Withheld {
    /// Its place in the cell, such as `latency_ms.p90`.
    pub figure: String,
    /// What the samples gave, which may be far off. Null if they gave nothing.
    pub value: Option<f64>,
    /// With how to get it.
    pub reason: String,
    /// The check that casts doubt on it, if that is the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Of a percentile, the window that it needs, if the cell's was shorter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_window_s: Option<f64>,
    /// It only lacks the requests that timed out or never answered, which an SLO counts as misses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_misses: bool,
}

impl Withheld {
    /// For no figure yet.
    pub fn because(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// The same reason, for this figure.
    pub fn of(&self, figure: impl Into<String>, value: Option<f64>) -> Self {
        Self {
            figure: figure.into(),
            value,
            ..self.clone()
        }
    }
}
