//! A distribution of times, as a result keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use tokenswarm_stats::Range;

use super::withheld::Withheld;

/// A distribution of times, in milliseconds. A statistic that is withheld is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Summary {
    pub count: u64,
    pub mean: Option<f64>,
    pub min: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    /// The statistics that are withheld. The cell's `withheld` has their numbers, and says why.
    #[serde(default)]
    pub too_few_for: Vec<String>,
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
    /// The percentile under which that share lies, if a cell gives it.
    pub fn at_share(share: f64) -> Option<Self> {
        Self::PERCENTILES.into_iter().find(|statistic| {
            statistic
                .quantile()
                .is_some_and(|own| (own - share).abs() < crate::slo::ROUNDING)
        })
    }

    pub const ALL: [Self; 7] = [
        Self::Mean,
        Self::Min,
        Self::P50,
        Self::P90,
        Self::P95,
        Self::P99,
        Self::Max,
    ];
    pub const PERCENTILES: [Self; 4] = [Self::P50, Self::P90, Self::P95, Self::P99];
    /// The statistics that stand for more than the samples themselves, and have an interval.
    pub const ESTIMATES: [Self; 5] = [Self::Mean, Self::P50, Self::P90, Self::P95, Self::P99];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its place in a cell, given that of its summary.
    pub fn path_in(self, summary: &str) -> String {
        format!("{summary}.{}", self.name())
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
    pub fn get(&self, statistic: Statistic) -> Option<f64> {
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

    pub fn get_mut(&mut self, statistic: Statistic) -> &mut Option<f64> {
        match statistic {
            Statistic::Mean => &mut self.mean,
            Statistic::Min => &mut self.min,
            Statistic::P50 => &mut self.p50,
            Statistic::P90 => &mut self.p90,
            Statistic::P95 => &mut self.p95,
            Statistic::P99 => &mut self.p99,
            Statistic::Max => &mut self.max,
        }
    }

    /// Takes out each statistic for which there is a reason, and returns the entries for the cell.
    /// `path` is this summary's place there.
    pub fn withhold(
        &mut self,
        path: &str,
        reason: impl Fn(&Self, Statistic) -> Option<Withheld>,
    ) -> Vec<Withheld> {
        let reasons = Statistic::ALL.map(|statistic| (statistic, reason(self, statistic)));
        let mut withheld = Vec::new();
        self.too_few_for.clear();
        for (statistic, reason) in reasons {
            if let Some(reason) = reason {
                self.too_few_for.push(statistic.name().into());
                withheld.push(reason.of(statistic.path_in(path), self.get_mut(statistic).take()));
            }
        }
        withheld
    }

    /// Why there are too few samples for it, if there are.
    pub fn lacks_samples(&self, statistic: Statistic) -> Option<Withheld> {
        let least = statistic.least_samples();
        (self.count < least).then(|| Withheld::because(format!("it takes {least} samples.")))
    }
}
