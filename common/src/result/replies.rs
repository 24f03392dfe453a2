//! What a cell's replies held.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Replies {
    /// Those that were long enough to judge.
    pub checked: u64,
    /// Their tokens had no text.
    pub empty: u64,
    /// They were one token or phrase from their start, or full of special tokens or broken characters.
    pub degenerate: u64,
    /// They fell into a loop at any point, as a model that is forced past its end may.
    pub looped: u64,
    /// The beginning of a degenerate one.
    pub sample: Option<String>,
    /// With `--verify`, the replies that had room for their prompt's code.
    pub verified: Option<u64>,
    /// The share of those that held it.
    pub recall: Option<f64>,
    /// The same of one request at a time, before the load.
    pub idle_recall: Option<f64>,
    /// Those that held another request's code.
    pub crossed: Option<u64>,
}

impl Replies {
    /// A model that recalls less on an idle server can't show that load made it worse.
    pub const LEAST_IDLE_RECALL: f64 = 0.5;

    /// False also without `--verify`.
    pub fn can_recall(&self) -> bool {
        self.idle_recall >= Some(Self::LEAST_IDLE_RECALL)
    }
}
