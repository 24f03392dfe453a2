//! A cell's times in the long run, estimated with a model of the server as a control.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::metric::LimitedTime;
use crate::slo::{Clause, ROUNDING};

/// Each time has these percentiles, where its samples allow. Only they decide an SLO, so that a cell which is
/// judged later gets the answer that its run would have.
pub const STEADY_SHARES: [f64; 6] = [0.5, 0.75, 0.9, 0.95, 0.98, 0.99];

/// By the time, such as `ttft_ms`, and then by the percentile, such as `p95`. In an open loop, times count
/// from the planned send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SteadyState(pub BTreeMap<String, BTreeMap<String, SteadyTime>>);

/// In milliseconds, with its 95% interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SteadyTime {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// The interval's own part, from how well the model tracked the window, as a logarithm.
    pub margin: f64,
    /// A change in the server's speed moves it this many times as much.
    pub leverage: f64,
    /// How much longer it would be, as a logarithm, if the server ran no more requests at once than it was seen to.
    pub beyond_seen: f64,
}

impl SteadyTime {
    /// `wander` is the margin of the server's speed.
    pub fn set_interval(&mut self, wander: f64) {
        let factor = self.margin.hypot(self.leverage * wander).exp();
        (self.low, self.high) = (
            self.value / factor,
            self.value * factor * self.beyond_seen.exp(),
        );
    }
}

fn name(share: f64) -> String {
    format!("p{}", (share * 1e5).round() / 1e3)
}

/// Whether an estimate may decide a clause at this percentile.
pub fn is_steady_share(share: f64) -> bool {
    STEADY_SHARES
        .iter()
        .any(|own| (own - share).abs() < ROUNDING)
}

impl SteadyState {
    pub fn insert(&mut self, time: LimitedTime, share: f64, estimate: SteadyTime) {
        self.0
            .entry(time.metric().path())
            .or_default()
            .insert(name(share), estimate);
    }

    pub fn get(&self, time: LimitedTime, share: f64) -> Option<SteadyTime> {
        self.0
            .get(&time.metric().path())?
            .get(&name(share))
            .copied()
    }

    pub fn deciding(&self, clause: &Clause) -> Option<SteadyTime> {
        self.get(clause.limit?.time, clause.share)
            .filter(|_| is_steady_share(clause.share))
    }

    pub fn set_intervals(&mut self, wander: f64) {
        self.0
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(|time| time.set_interval(wander));
    }
}
