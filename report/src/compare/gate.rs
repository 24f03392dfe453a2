//! `--fail-on`: which changes fail a job.

use serde::Serialize;

use super::change::{Measure, Verdict, signed};
use super::{Pair, Standing};

/// Each a figure, and the share by which it may get worse.
#[derive(Clone, Debug)]
pub struct Rules(Vec<(Measure, f64)>);

/// How the rules came out.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// Nothing is missed or untrusted.
    pub(super) passed: bool,
    /// Regressions beyond both the rule and the noise, and what is missing.
    pub missed: Vec<String>,
    pub untrusted: Vec<String>,
    /// Changes beyond the rule that may be noise.
    pub(super) doubtful: Vec<String>,
}

impl Rules {
    /// Reads `throughput:-5%,ttft.p99:+10%`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let rule = |text: &str| {
            let wrong = |cause: String| format!("in \"{text}\", {cause}");
            let (name, bound) = text
                .split_once(':')
                .ok_or_else(|| wrong("write a rule like throughput:-5% or ttft.p99:+10%".into()))?;
            let measure = Measure::parse(name).map_err(wrong)?;
            let sign = if measure.is_time() { "+" } else { "-" };
            let percent = bound.strip_suffix('%').and_then(|number| {
                number
                    .strip_prefix(sign)
                    .unwrap_or(number)
                    .parse::<f64>()
                    .ok()
            });
            let percent = percent.filter(|percent| {
                (0.0..1e6).contains(percent) && (sign == "+" || !bound.starts_with('+'))
            });
            Ok((
                measure,
                percent.ok_or_else(|| {
                    wrong(format!("give the change for the worse, such as {sign}5%"))
                })? / 100.0,
            ))
        };
        text.to_lowercase()
            .replace(char::is_whitespace, "")
            .split(',')
            .map(rule)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(super) fn measures(&self) -> impl Iterator<Item = Measure> {
        self.0.iter().map(|rule| rule.0.clone())
    }

    pub(super) fn judge(&self, pairs: &[Pair], is_search: bool) -> Result<Gate, String> {
        let told = |standing| {
            pairs
                .iter()
                .filter(move |pair| pair.standing == standing)
                .map(|pair| {
                    format!(
                        "{}: {}",
                        pair.cell,
                        pair.reason.as_deref().unwrap_or_default()
                    )
                })
        };
        let mut gate = Gate {
            missed: told(Standing::Missing).collect(),
            untrusted: told(Standing::Untrusted).collect(),
            ..Gate::default()
        };
        for (measure, allowed) in &self.0 {
            let changes: Vec<_> = pairs
                .iter()
                .flat_map(|pair| pair.changes.iter().map(move |change| (pair, change)))
                .filter(|(_, change)| change.metric == measure.name())
                .collect();
            let lacking = pairs.iter().filter(|pair| {
                pair.missing_metrics
                    .iter()
                    .any(|name| name == measure.name())
            });
            gate.missed
                .extend(lacking.map(|pair| {
                    format!("{}: the new result has no {}", pair.cell, measure.name())
                }));
            if is_search && measure.name() != "throughput" {
                return Err(
                    "of two searches only the loads are compared, as throughput. Their latencies belong in the SLO"
                        .into(),
                );
            }
            if changes.is_empty() && gate.missed.is_empty() && gate.untrusted.is_empty() {
                return Err(format!(
                    "no cell has {} in both, so that rule could never fail",
                    measure.name()
                ));
            }
            for (pair, change) in changes
                .into_iter()
                .filter(|(_, change)| if measure.is_time() { change.change } else { -change.change } > *allowed)
            {
                let list = if change.verdict == Verdict::Worse { &mut gate.missed } else { &mut gate.doubtful };
                list.push(format!(
                    "{}: {} changed by {} ({} to {})",
                    pair.cell,
                    change.metric,
                    signed(change.change),
                    signed(change.change_ci95.low),
                    signed(change.change_ci95.high)
                ));
            }
        }
        Ok(gate)
    }
}
