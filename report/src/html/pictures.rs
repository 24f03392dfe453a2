//! A run's heat map and charts.

use std::collections::BTreeMap;

use tokenswarm_common::result::Statistic::{self, Max, P50, P90, P95, P99};
use tokenswarm_common::result::{Cell, Phase, Run, Summary};
use tokenswarm_common::units::{self, grouped};

use crate::document::millis;
use crate::load::curve;
use crate::matrix::{self, Place};
use crate::picture::{Axis, Chart, Heat, HeatRow, Line, Patch, PatchFigure, Point, Scale};

const MOST_LINES: usize = 8;

type Times = fn(&Cell) -> Option<&Summary>;

fn throughput(place: &Place) -> Option<f64> {
    place.mean(|cell| cell.output_tokens_per_s)
}

pub(super) fn heat(run: &Run) -> Option<Heat> {
    let rows = matrix::rows(run, Phase::Decode);
    if rows.is_empty() {
        return None;
    }
    let levels = matrix::levels(&rows);
    let trusted = rows
        .values()
        .flat_map(BTreeMap::values)
        .filter(|place| place.status().is_trusted());
    let best = trusted
        .filter_map(throughput)
        .fold(f64::MIN_POSITIVE, f64::max);
    // The root keeps slow cells apart from each other.
    let figure = |place: &Place| {
        Some(PatchFigure {
            heat: (throughput(place)? / best).clamp(0.0, 1.0).sqrt(),
            text: place.speed()?,
            line_below: millis(place.ttft()),
        })
    };
    let patch = |place: &Place| Patch {
        status: place.status(),
        figure: figure(place),
    };

    let mut heat = Heat {
        head: vec!["Context".into()],
        rows: Vec::new(),
    };
    heat.head.extend(levels.iter().copied().map(grouped));
    for (lengths, places) in &rows {
        heat.rows.push(HeatRow {
            name: lengths.name(run),
            patches: levels
                .iter()
                .map(|level| places.get(level).map(patch))
                .collect(),
        });
    }
    Some(heat)
}

pub(super) fn speeds(run: &Run) -> Vec<Chart> {
    [decode_speeds(run), prefill_speeds(run)]
        .into_iter()
        .flatten()
        .collect()
}

fn decode_speeds(run: &Run) -> Option<Chart> {
    let point = |place: &Place| {
        Some(Point {
            x: place.mean(|cell| cell.request_tokens_per_s)?,
            y: throughput(place)?,
            is_hollow: !place.status().is_trusted(),
        })
    };
    let mut lines = Vec::new();
    for (lengths, places) in matrix::rows(run, Phase::Decode) {
        let name = format!("{} context", units::tokens(lengths.context));
        lines.push(Line::new(name, places.values().filter_map(point)));
    }
    Chart::of(
        "Throughput against each user's speed",
        Axis::linear("tok/s a request"),
        Axis::linear("total tok/s"),
        lines,
    )
}

fn prefill_speeds(run: &Run) -> Option<Chart> {
    let mut points = Vec::new();
    for (lengths, places) in matrix::rows(run, Phase::Prefill) {
        let point = |place: &Place| {
            Some(Point {
                x: lengths.context.into(),
                y: place.mean(|cell| cell.prompt_tokens_per_s)?,
                is_hollow: !place.status().is_trusted(),
            })
        };
        points.extend(places.values().find_map(point));
    }
    let across = Axis {
        scale: Scale::Tokens,
        name: "prompt tokens",
    };
    Chart::of(
        "Prefill by context",
        across,
        Axis::linear("prompt tok/s"),
        [Line::new("", points)],
    )
}

/// Latency and throughput by load, for each workload.
pub(super) fn loads(run: &Run) -> Vec<Chart> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for cell in curve(run) {
        workloads
            .entry(cell.workload.as_deref().unwrap_or_default())
            .or_default()
            .push(cell);
    }
    let has_several = workloads.len() > 1;
    let mut charts = Vec::new();
    for (name, mut cells) in workloads {
        cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
        for mut chart in by_load(&cells) {
            if has_several {
                chart.title += &format!(": {name}");
            }
            charts.push(chart);
        }
    }
    charts
}

fn by_load(cells: &[&Cell]) -> Vec<Chart> {
    if cells.len() < 2 {
        return Vec::new();
    }
    let is_open = cells.iter().any(|cell| cell.phase.is_open());
    let across = Axis::linear(if is_open {
        "offered requests/s"
    } else {
        "streams"
    });
    let line = |name: &str, value: &dyn Fn(&Cell) -> Option<f64>| {
        let point = |cell: &&Cell| {
            Some(Point {
                x: cell.load(),
                y: value(cell)?,
                is_hollow: !cell.status.is_trusted() || cell.slo_met == Some(false),
            })
        };
        Line::new(name, cells.iter().filter_map(point))
    };
    let times = |title, times: Times| {
        let lines = [P50, P99]
            .map(|statistic| line(statistic.name(), &|cell| cell.told(times(cell), statistic)));
        Chart::of(title, across, Axis::MILLISECONDS, lines)
    };
    let charts = [
        times("TTFT by load", Cell::users_ttft),
        times("Latency by load", |cell| {
            cell.users_latency().filter(|_| cell.ttft_ms.is_none())
        }),
        Chart::of(
            "Inputs by load",
            across,
            Axis::linear("inputs/s"),
            [line("", &|cell| cell.inputs_per_s)],
        ),
        Chart::of(
            "Audio by load",
            across,
            Axis::linear("audio seconds a second"),
            [line("", &|cell| cell.audio_seconds_per_s)],
        ),
        times("Time between tokens by load", |cell| cell.tpot_ms.as_ref()),
        Chart::of(
            "Throughput by load",
            across,
            Axis::linear("output tok/s"),
            [
                line("all", &|cell| cell.output_tokens_per_s),
                line("within the SLO", &|cell| cell.goodput_tokens_per_s),
            ],
        ),
        Chart::of(
            "Requests that met the SLO",
            across,
            Axis::linear("%"),
            [line("", &|cell| Some(cell.slo_attainment? * 100.0))],
        ),
    ];
    charts.into_iter().flatten().collect()
}

pub(super) fn percentiles(cells: &[&Cell]) -> Vec<Chart> {
    let charts = [
        by_percentile("Time to first token", cells, Cell::users_ttft),
        by_percentile("Latency", cells, |cell| {
            cell.users_latency().filter(|_| cell.ttft_ms.is_none())
        }),
        by_percentile("Gap between chunks", cells, |cell| {
            cell.chunk_gap_ms.as_ref()
        }),
    ];
    charts.into_iter().flatten().collect()
}

/// Of a few cells, evenly chosen.
fn by_percentile(title: &str, cells: &[&Cell], times: Times) -> Option<Chart> {
    const STATISTICS: &[Statistic] = &[P50, P90, P95, P99, Max];
    let mut lines = Vec::new();
    for cell in cells
        .iter()
        .step_by(cells.len().div_ceil(MOST_LINES).max(1))
    {
        let Some(times) = times(cell) else { continue };
        let point = |(place, statistic): (usize, &Statistic)| {
            Some(Point {
                x: place as f64,
                y: cell.told(Some(times), *statistic)?,
                is_hollow: !times.carries(*statistic) || !cell.status.is_trusted(),
            })
        };
        lines.push(Line::new(
            cell.label(),
            STATISTICS.iter().enumerate().filter_map(point),
        ));
    }
    let across = Axis {
        scale: Scale::Statistics(STATISTICS),
        name: "percentile",
    };
    Chart::of(title, across, Axis::MILLISECONDS, lines)
}
