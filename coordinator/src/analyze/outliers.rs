//! What stands apart from its peers: a replica, an agent, or a prefill row.

use tokenswarm_common::histogram::statistics;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::Cell;
use tokenswarm_common::tally::{Merge, Series};
use tokenswarm_common::units::figure;
use tokenswarm_stats::median;

use super::evidence::Evidence;
use crate::plan::{Regime, scaled_prefill_s};

/// A median stands apart if it exceeds the others' both by a ratio and by a time.
struct Test {
    metric: Metric,
    words: &'static str,
    ratio: f64,
    least_ms: f64,
    least_samples: u64,
}

/// A whole reply has only its latency.
const WHOLE_TESTS: [Test; 1] = [Test {
    metric: Metric::Latency,
    words: "latency",
    ratio: 1.5,
    least_ms: 50.0,
    least_samples: 8,
}];
/// A TPOT is already a mean over many tokens. A TTFT is one event, and needs more to show.
const TESTS: [Test; 2] = [
    Test {
        metric: Metric::Tpot,
        words: "TPOT",
        ratio: 1.25,
        least_ms: 1.0,
        least_samples: 1,
    },
    Test {
        metric: Metric::Ttft,
        words: "TTFT",
        ratio: 1.5,
        least_ms: 50.0,
        least_samples: 8,
    },
];
/// Requests of many sizes differ by chance, until there are this many.
const LEAST_VARIED_SAMPLES: u64 = 50;
/// With fewer streams each, the replica that has one more is slower for good reason.
const LEAST_UNEVEN_STREAMS: usize = 8;

/// An agent or a replica.
struct Peer<'a> {
    name: &'a str,
    series: Series,
}

/// A prefill row that is slower than expected by this share is worth another try.
const OUT_OF_LINE: f64 = 0.15;

/// Whether a prefill row's only sample is slower than its neighbours allow. The first row's
/// neighbour is the request that went before it.
pub(crate) fn is_out_of_line(evidence: &Evidence) -> bool {
    let plan = &evidence.plan;
    let by_priming = || {
        let tokens = evidence.primed.nominal_tokens as u32;
        Some(scaled_prefill_s(
            plan.prompt_tokens,
            (tokens, evidence.primed_ttft.as_ref()?.max / 1000.0),
        ))
    };
    let expected_s = plan.neighbours_prefill_s.or_else(by_priming);
    match (statistics(&evidence.total, Metric::Ttft), expected_s) {
        (Some(ttft), Some(expected_s)) if plan.regime() == Regime::Prefill && ttft.count == 1 => {
            ttft.p50 / 1000.0 > expected_s * (1.0 + OUT_OF_LINE)
        }
        _ => false,
    }
}

pub(super) fn notes(evidence: &Evidence, cell: &Cell) -> Vec<String> {
    let least_samples = if evidence.is_varied() {
        LEAST_VARIED_SAMPLES
    } else {
        0
    };
    let tests: &[Test] = if evidence.has_whole_replies() {
        &WHOLE_TESTS
    } else {
        &TESTS
    };
    let mut notes = Vec::new();
    let mut replicas = Vec::new();
    for (number, replica) in (0..).zip(&evidence.server.replicas) {
        let mut agents = Vec::new();
        for part in &evidence.measured.parts {
            if let Some(series) = part.series.get(&number) {
                agents.push(Peer {
                    name: &part.name,
                    series: series.clone(),
                });
            }
        }
        for outlier in outliers(&agents, tests, least_samples) {
            notes.push(format!(
                "Agent {outlier} Look at its network path and its host's load."
            ));
        }
        replicas.push(Peer {
            name: &replica.name,
            series: Series::total(agents.iter().map(|agent| &agent.series)),
        });
    }

    let streams = evidence.streams as usize;
    let have_like_loads = evidence.is_open()
        || streams.is_multiple_of(replicas.len().max(1))
        || streams >= replicas.len() * LEAST_UNEVEN_STREAMS;
    if have_like_loads
        && cell
            .cluster
            .as_ref()
            .is_none_or(|cluster| cluster.slow.is_empty())
    {
        for outlier in outliers(&replicas, tests, least_samples) {
            notes.push(format!(
                "Replica {outlier} Compare its GPUs and launch flags with theirs."
            ));
        }
    }
    notes
}

/// A sentence on each, which begins with its name.
fn outliers(peers: &[Peer], tests: &[Test], least_samples: u64) -> Vec<String> {
    let mut sentences = Vec::new();
    for test in tests {
        let median_of = |peer: &Peer| {
            let times = statistics(&peer.series, test.metric)?;
            (times.count >= test.least_samples.max(least_samples)).then_some(times.p50)
        };
        let medians: Vec<_> = peers
            .iter()
            .filter_map(|peer| Some((peer.name, median_of(peer)?)))
            .collect();
        for (name, own) in &medians {
            let others = medians.iter().filter(|(other, _)| other != name);
            let Some(others) = median(others.map(|(_, median)| *median)) else {
                continue;
            };
            if *own > others * test.ratio && own - others > test.least_ms {
                sentences.push(format!(
                    "{name} stands apart: its {} is {} ms, and the others' {} ms.",
                    test.words,
                    figure(*own),
                    figure(others)
                ));
            }
        }
    }
    sentences
}
