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
    /// Beyond the rule, but it may be noise. This alone fails nothing.
    Doubtful(usize, Change),
    IncompleteRun,
}

impl Gate {
    /// Fails with the measure of a rule that nothing could miss.
    pub(super) fn of(rules: &Rules, pairs: &[Pair], is_cut_short: bool) -> Result<Self, Measure> {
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
            Finding::Doubtful(..) => Verdict::Sound,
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
    let change = *pair.change_of(rule.measure)?;
    let worsening = if rule.measure.is_better_lower() {
        change.change
    } else {
        -change.change
    };
    (worsening > rule.allowed).then_some(match change.verdict {
        Direction::Worse => Finding::Regression(place, change),
        _ => Finding::Doubtful(place, change),
    })
}
