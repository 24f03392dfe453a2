//! A distribution of times, as a result keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use tokenswarm_stats::Range;

/// A distribution of times, in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Summary {
    pub count: u64,
    pub mean: f64,
    #[serde(default)]
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
    /// The statistics that these samples can't carry. The cell's `withheld` says why.
    #[serde(default)]
    pub too_few_for: Vec<String>,
    #[serde(default)]
    pub stddev: Option<f64>,
    /// Of the mean and the percentiles, by name.
    #[serde(default)]
    pub ci95: BTreeMap<String, Range>,
}

/// One number of a [`Summary`]. Its name is the field's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Statistic {
    Mean,
    Min,
    P50,
    P90,
    P95,
    P99,
    Max,
}

impl Statistic {
    pub const PERCENTILES: [Self; 4] = [Self::P50, Self::P90, Self::P95, Self::P99];
    /// Those that stand for more than the samples themselves, and have an interval.
    pub const ESTIMATES: [Self; 5] = [Self::Mean, Self::P50, Self::P90, Self::P95, Self::P99];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The share of samples at or below it, if it is a percentile.
    pub fn quantile(self) -> Option<f64> {
        match self {
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
            Self::Mean | Self::Min | Self::Max => None,
        }
    }

    /// With fewer, there is over a 5% chance that no sample came from beyond it.
    pub fn least_samples(self) -> u64 {
        match self {
            Self::P90 => 29,
            Self::P95 => 59,
            Self::P99 => 299,
            Self::Mean | Self::Min | Self::P50 | Self::Max => 0,
        }
    }
}

impl Summary {
    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Mean => self.mean,
            Statistic::Min => self.min,
            Statistic::P50 => self.p50,
            Statistic::P90 => self.p90,
            Statistic::P95 => self.p95,
            Statistic::P99 => self.p99,
            Statistic::Max => self.max,
        }
    }

    pub fn interval(&self, statistic: Statistic) -> Option<Range> {
        self.ci95.get(statistic.name()).copied()
    }

    /// The names of the percentiles that this many samples can't carry.
    pub fn too_few(count: u64) -> Vec<String> {
        Statistic::PERCENTILES
            .into_iter()
            .filter(|percentile| count < percentile.least_samples())
            .map(|percentile| percentile.name().into())
            .collect()
    }

    /// Whether there are enough samples for it.
    pub fn carries(&self, statistic: Statistic) -> bool {
        self.too_few_for.iter().all(|name| name != statistic.name())
    }
}
