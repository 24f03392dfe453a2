//! The order of a run's page: the headline and the verdicts, then the pictures, then the tables.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Phase, Run, Status};
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::{self, counted, figure, grouped};

use super::figures;
use crate::document::{Block, Visual, millis, section, shown, table};
use crate::matrix::Place;
use crate::{header, load, matrix, measurements, notes};

/// More would make the page slow to open.
const MOST_TIMELINES: usize = 100;

pub(crate) fn page(run: &Run) -> Vec<Block> {
    let charts = |charts| Block::Visual(Visual::Charts(charts));
    let words = |text: &str| Block::Paragraph(text.into());
    let measured: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.phase != Phase::Prefill && cell.measured_s.is_some())
        .collect();
    let timelines = measured
        .iter()
        .map(|cell| (cell.label(), figures::timeline(cell)))
        .filter(|(_, timeline)| !timeline.is_empty());
    let timelines = timelines
        .take(MOST_TIMELINES)
        .map(|(label, timeline)| Block::Visual(Visual::Fold(label, vec![charts(timeline)])));
    let agents = run.agents.iter().map(|agent| {
        vec![
            agent.name.clone(),
            agent.platform.clone(),
            grouped(agent.cores),
            grouped(agent.open_files),
            millis(agent.round_trip_ms),
        ]
    });
    let legend = || {
        words(&format!(
            "Total tok/s and median TTFT, by context and requests at once, with {}.",
            header::prompts(&run.workload)
        ))
    };
    [
        header::top(run),
        vec![Block::Visual(Visual::Tiles(tiles(run))), verdicts(run)],
        load::answer(run),
        // A search fails its heavier probes on purpose.
        if run.is_search() {
            Vec::new()
        } else {
            notes::failed_checks(run)
        },
        section(
            "Sustained decode",
            figures::heat(run)
                .into_iter()
                .flat_map(|heat| [legend(), Block::Visual(Visual::Heat(heat))]),
        ),
        section("Speed", [charts(figures::matrix(run))]),
        section(
            "Load",
            [
                words("A ring marks a cell that missed the SLO or can't be trusted."),
                charts(figures::loads(run)),
            ],
        ),
        load::sections(run),
        if run.is_search() {
            notes::failed_checks(run)
        } else {
            Vec::new()
        },
        section(
            "Latency percentiles",
            [
                words("A ring marks a percentile that so few samples can't carry."),
                charts(figures::percentiles(&measured)),
            ],
        ),
        section(
            "Prefill: private prompts, never cached",
            [matrix::prefill(run)],
        ),
        notes::sections(run),
        section("Each cell, second by second", timelines),
        measurements::sections(run),
        section(
            "Agents",
            [table(
                &["Name", "Platform", "Cores", "Open files", "Round trip"],
                2,
                agents,
            )],
        ),
        header::setup(run),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Only trusted cells make a headline, and repeats by their mean.
fn tiles(run: &Run) -> Vec<[String; 3]> {
    let confirmed = run.confirming_cell();
    let mut places = BTreeMap::<_, Place>::new();
    for cell in run
        .cells
        .iter()
        .filter(|cell| !run.is_search() || confirmed == Some(cell))
    {
        places
            .entry(
                Cell {
                    repeat: 0,
                    ..cell.as_planned()
                }
                .label(),
            )
            .or_default()
            .0
            .push(cell);
    }
    let best = |unit: &str, what: &str, value: fn(&Cell) -> Option<f64>| {
        let trusted = places
            .iter()
            .filter(|(_, place)| place.status().is_trusted());
        let means = trusted.filter_map(|(label, place)| {
            Some((
                label,
                place,
                mean(place.0.iter().filter_map(|cell| value(cell)))?,
            ))
        });
        let (label, place, value) = means.max_by(|a, b| a.2.total_cmp(&b.2))?;
        Some([
            format!(
                "{}{}",
                if place.is_estimated() { "~" } else { "" },
                figure(value)
            ),
            unit.into(),
            if run.is_search() {
                format!("{what} at that load")
            } else {
                format!("best {what} ({})", label.trim_start_matches("prefill "))
            },
        ])
    };
    let load = confirmed
        .filter(|cell| cell.status.is_trusted())
        .map(|cell| {
            [
                units::rate(cell.load()),
                if cell.phase.is_open() {
                    "requests/s"
                } else {
                    "streams"
                }
                .into(),
                format!(
                    "the most that meets {}",
                    shown(run.workload.slo.clone(), |slo| slo)
                ),
            ]
        });
    let tiles = [
        load,
        best("tok/s", "throughput", |cell| cell.output_tokens_per_s),
        best("tok/s", "speed a request", |cell| cell.request_tokens_per_s),
        best("tok/s", "prefill", |cell| cell.prompt_tokens_per_s),
        best("tokens/J", "efficiency", |cell| {
            Some(
                1.0 / cell
                    .gpu
                    .as_ref()
                    .filter(|gpu| !gpu.may_be_stale)?
                    .joules_per_output_token?,
            )
        }),
    ];
    tiles.into_iter().flatten().collect()
}

fn verdicts(run: &Run) -> Block {
    let mut counts = BTreeMap::new();
    run.cells
        .iter()
        .for_each(|cell| *counts.entry(cell.status).or_insert(0u64) += 1);
    let ran: u64 = counts.range(..=Status::Valid).map(|(_, count)| count).sum();
    let untrusted: u64 = counts
        .range(..=Status::Suspect)
        .map(|(_, count)| count)
        .sum();
    let missed = run
        .cells
        .iter()
        .filter(|cell| !run.is_search() && cell.slo_met == Some(false))
        .count() as u64;
    let start = match (ran, untrusted) {
        (0, _) => "Nothing was measured".into(),
        (_, 0) => "Every cell that ran can be trusted".into(),
        _ => format!("{untrusted} of {} can't be trusted", counted(ran, "cell")),
    };
    let each: Vec<_> = counts
        .iter()
        .map(|(status, count)| format!("{count} {}", status.words()))
        .collect();
    let slo = if missed > 0 {
        format!(" The SLO was missed in {}.", counted(missed, "cell"))
    } else {
        String::new()
    };
    Block::Visual(Visual::Banner {
        is_good: ran > 0 && untrusted + missed == 0,
        text: format!("{start}: {}.{slo}", each.join(", ")),
    })
}
