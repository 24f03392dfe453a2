//! Names a replica or an agent whose figures stand apart from the rest.

use tokenswarm_common::result::Summary;
use tokenswarm_common::statistics::median;
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::figure;
use tokenswarm_proto::v1::{Metric, Series};

use crate::evidence::{Evidence, times};

/// Each with the ratio and the milliseconds by which a median must exceed the others', and the samples needed.
const APART: [(Metric, &str, f64, f64, u64); 2] = [
    (Metric::Tpot, "time between tokens", 1.25, 1.0, 1),
    (Metric::Ttft, "TTFT", 1.5, 50.0, 8),
];

pub(crate) fn notes(evidence: &Evidence) -> Vec<String> {
    let parts = &evidence.measured.parts;
    let mut replicas = Vec::new();
    let mut notes = Vec::new();
    // Requests of many sizes differ by chance, until there are many.
    let least = if evidence.intent.is_varied { 50 } else { 0 };
    for (replica, name) in (0..).zip(&evidence.intent.replicas) {
        let agents: Vec<_> = parts
            .iter()
            .filter_map(|part| Some((part.name.as_str(), part.series.get(&replica)?.clone())))
            .collect();
        notes.extend(apart(
            "Agent",
            &agents,
            least,
            "Look at its network path and its host's load.",
        ));
        replicas.push((
            name.as_str(),
            Series::total(agents.iter().map(|(_, series)| series)),
        ));
    }
    // With uneven shares, the replica with one stream more is slower for good reason.
    if evidence.intent.is_open
        || (evidence.intent.streams as usize).is_multiple_of(replicas.len().max(1))
        || evidence.intent.streams as usize >= replicas.len() * 8
    {
        notes.extend(apart(
            "Replica",
            &replicas,
            least,
            "Compare its GPUs and launch flags with theirs.",
        ));
    }
    notes
}

fn apart(kind: &str, members: &[(&str, Series)], least: u64, advice: &str) -> Vec<String> {
    let mut notes = Vec::new();
    for (metric, words, ratio, least_ms, samples) in APART {
        let summaries = members
            .iter()
            .filter_map(|(name, series)| Some((*name, times(series, metric).summary()?)));
        let summaries: Vec<(_, Summary)> = summaries
            .filter(|(_, summary)| summary.count >= samples.max(least))
            .collect();
        for (name, Summary { p50, .. }) in &summaries {
            let others = median(
                summaries
                    .iter()
                    .filter(|other| other.0 != *name)
                    .map(|other| other.1.p50),
            );
            if let Some(others) =
                others.filter(|others| *p50 > others * ratio && p50 - others > least_ms)
            {
                notes.push(format!(
                    "{kind} {name} stands apart: its {words} is {} ms, and the others' {} ms. {advice}",
                    figure(*p50),
                    figure(others)
                ));
            }
        }
    }
    notes
}
