//! `--fail-on`: which changes fail a job.

use std::ops::Range;

use serde::Serialize;
use tokenswarm_common::result::Run;

use super::change::{Verdict, signed};
use super::measure::Measure;
use super::pair::{Pair, Standing};

const PERCENTS: Range<f64> = 0.0..1e6;

#[derive(Clone, Debug)]
pub struct Rules(Vec<Rule>);

#[derive(Clone, Copy, Debug)]
struct Rule {
    measure: Measure,
    /// The share by which it may get worse.
    allowed: f64,
}

/// How the rules came out.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// Nothing is missed, untrusted or undecided.
    pub passed: bool,
    /// Regressions beyond both the rule and the noise, and what is missing.
    pub missed: Vec<String>,
    pub untrusted: Vec<String>,
    /// Rules that need a figure which is withheld, or which two methods define differently.
    pub undecided: Vec<String>,
    /// Changes beyond the rule that may be noise.
    pub(super) doubtful: Vec<String>,
}

impl Gate {
    fn has_no_objection(&self) -> bool {
        self.missed.is_empty() && self.untrusted.is_empty() && self.undecided.is_empty()
    }
}

impl Rules {
    /// Reads `throughput:-5%,ttft.p99:+10%`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for rule in text
            .to_lowercase()
            .replace(char::is_whitespace, "")
            .split(',')
        {
            rules.push(Rule::parse(rule).map_err(|cause| format!("in \"{rule}\", {cause}"))?);
        }
        Ok(Self(rules))
    }

    pub(super) fn measures(&self) -> impl Iterator<Item = Measure> {
        self.0.iter().map(|rule| rule.measure)
    }

    pub(super) fn judge(&self, pairs: &[Pair], base: &Run, new: &Run) -> Result<Gate, String> {
        let mut gate = Gate::default();
        for pair in pairs {
            let told = format!(
                "{}: {}",
                pair.cell,
                pair.reason.as_deref().unwrap_or_default()
            );
            match pair.standing {
                Standing::Missing => gate.missed.push(told),
                Standing::Untrusted => gate.untrusted.push(told),
                Standing::Compared | Standing::Added => {}
            }
        }
        for rule in &self.0 {
            if base.is_search() && rule.measure != Measure::THROUGHPUT {
                return Err(
                    "of two searches only the loads are compared, as throughput. Their latencies \
                     belong in the SLO"
                        .into(),
                );
            }
            rule.apply(pairs, &mut gate)?;
        }
        if base.complete && !new.complete {
            gate.missed.push("the new run is incomplete".into());
        }
        gate.passed = gate.has_no_objection();
        Ok(gate)
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, bound) = text
            .split_once(':')
            .ok_or("write a rule like throughput:-5% or ttft.p99:+10%")?;
        let measure = Measure::parse(name)?;
        let (worse, better) = if measure.is_better_lower() {
            ('+', '-')
        } else {
            ('-', '+')
        };
        let number = bound.strip_prefix(worse).unwrap_or(bound).strip_suffix('%');
        match number.and_then(|number| number.parse().ok()) {
            Some(percent) if PERCENTS.contains(&percent) && !bound.starts_with(better) => {
                Ok(Self {
                    measure,
                    allowed: percent / 100.0,
                })
            }
            _ => Err(format!("give the change for the worse, such as {worse}5%")),
        }
    }

    fn apply(self, pairs: &[Pair], gate: &mut Gate) -> Result<(), String> {
        let name = self.measure.name();
        for pair in pairs {
            for undecided in pair
                .undecided
                .iter()
                .filter(|undecided| undecided.metric == name)
            {
                gate.undecided.push(format!(
                    "{}: {name} is undecided, since {}",
                    pair.cell, undecided.reason
                ));
            }
            if pair.missing_metrics.contains(&name) {
                gate.missed
                    .push(format!("{}: the new result has no {name}", pair.cell));
            }
        }
        let mut is_compared = false;
        for pair in pairs {
            for change in pair.changes.iter().filter(|change| change.metric == name) {
                is_compared = true;
                let worsening = if self.measure.is_better_lower() {
                    change.change
                } else {
                    -change.change
                };
                if worsening > self.allowed {
                    let list = if change.verdict == Verdict::Worse {
                        &mut gate.missed
                    } else {
                        &mut gate.doubtful
                    };
                    list.push(format!(
                        "{}: {name} changed by {} ({} to {})",
                        pair.cell,
                        signed(change.change),
                        signed(change.change_ci95.low),
                        signed(change.change_ci95.high)
                    ));
                }
            }
        }
        if !is_compared && gate.has_no_objection() {
            return Err(format!(
                "no cell has {name} in both, so that rule could never fail"
            ));
        }
        Ok(())
    }
}
