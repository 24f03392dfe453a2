//! `--fail-on`: which changes fail a job.

use tokenswarm_common::gate::{Measure, Rule, Rules};

use super::change::{Change, Direction};
use super::pair::{Pair, Standing};
use crate::verdict::Verdict;

#[derive(Debug)]
pub struct Gate {
    pub findings: Vec<Finding>,
}

/// Each number is a place among the pairs.
#[derive(Debug)]
pub enum Finding {
    MissingCell(usize),
    Untrusted(usize),
    /// With the place among that pair's undecided figures.
    Undecided(usize, usize),
    MissingFigure(usize, Measure),
    /// Beyond both the rule and the noise.
    Regression(usize, Change),
    /// Its interval reaches past the rule, and it is no regression for sure. With what the rule allows.
    Unproven(usize, Change, f64),
    IncompleteRun,
}

/// Of several, the greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Undecided,
    Fail,
}

impl Gate {
    pub fn outcome(&self) -> Outcome {
        let is_open = |finding: &Finding| {
            matches!(
                finding,
                Finding::Untrusted(_) | Finding::Undecided(..) | Finding::Unproven(..)
            )
        };
        if self.findings.is_empty() {
            Outcome::Pass
        } else if self.findings.iter().all(is_open) {
            Outcome::Undecided
        } else {
            Outcome::Fail
        }
    }

    /// Fails with the measure of a rule that nothing could miss.
    pub(crate) fn of(rules: &Rules, pairs: &[Pair], is_cut_short: bool) -> Result<Self, Measure> {
        let of_pair = |(place, pair): (usize, &Pair)| match pair.standing {
            Standing::Missing => Some(Finding::MissingCell(place)),
            Standing::Untrusted(_) => Some(Finding::Untrusted(place)),
            Standing::Compared | Standing::Added => None,
        };
        let mut gate = Self {
            findings: pairs.iter().enumerate().filter_map(of_pair).collect(),
        };
        for rule in &rules.0 {
            for (place, pair) in pairs.iter().enumerate() {
                gate.findings.extend(apply(*rule, place, pair));
            }
            let is_compared = pairs
                .iter()
                .any(|pair| pair.change_of(rule.measure).is_some());
            if !is_compared && gate.verdict() == Verdict::Sound {
                return Err(rule.measure);
            }
        }
        gate.findings
            .extend(is_cut_short.then_some(Finding::IncompleteRun));
        Ok(gate)
    }

    pub fn verdict(&self) -> Verdict {
        let of_finding = |finding: &Finding| match finding {
            Finding::Untrusted(_) => Verdict::Untrusted,
            _ => Verdict::Missed,
        };
        self.findings
            .iter()
            .map(of_finding)
            .max()
            .unwrap_or(Verdict::Sound)
    }
}

fn apply(rule: Rule, place: usize, pair: &Pair) -> Option<Finding> {
    let change = pair.change_of(rule.measure).copied();
    let is_past_the_rule = |change: &Change| {
        change.worsening(change.change) > rule.allowed && change.verdict == Direction::Worse
    };
    if let Some(change) = change.filter(is_past_the_rule) {
        return Some(Finding::Regression(place, change));
    }
    if let Some(doubt) = pair
        .undecided
        .iter()
        .position(|(measure, _)| *measure == rule.measure)
    {
        return Some(Finding::Undecided(place, doubt));
    }
    if pair.missing.contains(&rule.measure) {
        return Some(Finding::MissingFigure(place, rule.measure));
    }
    let change = change?;
    let is_proven = change.measured && change.worst() <= rule.allowed;
    (!is_proven).then_some(Finding::Unproven(place, change, rule.allowed))
}
