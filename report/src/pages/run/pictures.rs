//! A run's heat map and charts.

use super::frontier;
use std::collections::BTreeMap;
use tokenswarm_common::metric::LimitedTime;

use tokenswarm_common::result::Statistic::{self, Max, P50, P90, P95, P99};
use tokenswarm_common::result::{Cell, Phase, Run, Summary};
use tokenswarm_common::units::{self, grouped};

use super::curve::curve;
use super::load::is_doubted_or_missed;
use super::matrix::{self, Place};
use crate::document::millis;
use crate::document::picture::{
    Axis, Chart, Heat, HeatRow, Line, Patch, PatchFigure, Point, Scale,
};

const MOST_LINES: usize = 8;
/// The colours span at least this ratio, so that cells of nearly one speed look alike.
const LEAST_HEAT_RATIO: f64 = 2.0;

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
    let added = matrix::added_row(run);
    let trusted = rows
        .iter()
        .filter(|(lengths, _)| Some(lengths.context) != added)
        .flat_map(|(_, places)| places.values())
        .filter(|place| place.status().is_trusted());
    let speeds: Vec<_> = trusted
        .filter_map(throughput)
        .filter(|speed| *speed > 0.0)
        .collect();
    let best = speeds.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let ratio = speeds
        .iter()
        .map(|speed| best / speed)
        .fold(LEAST_HEAT_RATIO, f64::max);
    let figure = |place: &Place| {
        Some(PatchFigure {
            heat: (1.0 + (throughput(place)? / best).log(ratio)).clamp(0.0, 1.0),
            text: place.speed(matrix::Width::Wide)?,
            lines_below: place
                .mean(Cell::users_speed)
                .map(|speed| format!("{} each", units::figure(speed)))
                .into_iter()
                .chain([millis(place.ttft()).to_string()])
                .collect(),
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
            name: lengths.name(run)
                + if Some(lengths.context) == added {
                    "\n(extra)"
                } else {
                    ""
                },
            patches: levels
                .iter()
                .map(|level| places.get(level).map(patch))
                .collect(),
        });
    }
    Some(heat)
}

pub(super) fn speeds(run: &Run) -> Vec<Chart> {
    [frontier::of_run(run), prefill_speeds(run)]
        .into_iter()
        .flatten()
        .collect()
}

fn prefill_speeds(run: &Run) -> Option<Chart> {
    let mut points = Vec::new();
    for (lengths, places) in matrix::rows(run, Phase::Prefill) {
        let point = |place: &Place| {
            Some(Point {
                x: lengths.context.into(),
                y: place.mean(|cell| cell.prompt_tokens_per_s)?,
                is_hollow: !place.status().is_trusted(),
                interval: None,
                load: None,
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
        for part in cell.judged_parts() {
            let name = part
                .name
                .as_ref()
                .or(part.workload.as_ref())
                .map_or("", String::as_str);
            workloads.entry(name).or_default().push((cell.load(), part));
        }
    }
    let has_several = workloads.len() > 1;
    let mut charts = Vec::new();
    for (name, mut cells) in workloads {
        cells.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let (loads, cells): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
        for mut chart in by_load(&cells, &loads) {
            if has_several {
                chart.title += &format!(": {name}");
            }
            charts.push(chart);
        }
    }
    charts
}

/// Of a class, each load is its whole cell's.
fn by_load(cells: &[&Cell], loads: &[f64]) -> Vec<Chart> {
    if cells.len() < 2 {
        return Vec::new();
    }
    let is_open = cells.iter().any(|cell| cell.phase.is_open());
    let across = Axis::linear(if is_open {
        "offered requests/s"
    } else {
        "streams"
    });
    let loaded = || cells.iter().zip(loads);
    let point = |cell: &Cell, load: f64, y: Option<f64>| {
        Some(Point {
            is_hollow: is_doubted_or_missed(cell),
            ..Point::solid(load, y?)
        })
    };
    let line = |name: &str, value: &dyn Fn(&Cell) -> Option<f64>| {
        Line::new(
            name,
            loaded().filter_map(|(cell, load)| point(cell, *load, value(cell))),
        )
    };
    let times = |title, time: LimitedTime| {
        let lines = statistics_of(cells[0]).into_iter().map(|statistic| {
            line(statistic.name(), &|cell| {
                cell.times(cell.limited_metric(time))?.get(statistic)
            })
        });
        Some(Chart::of(title, across, Axis::MILLISECONDS, lines)?.limited(cells[0], time))
    };
    let throughputs = loaded().filter_map(|(cell, load)| {
        Some(Point {
            interval: cell.output_tokens_per_s_ci95,
            ..point(cell, *load, cell.output_tokens_per_s)?
        })
    });
    let shows_latency = cells.iter().all(|cell| cell.ttft_ms.is_none())
        || cells[0].clauses().any(|clause| {
            clause
                .limit
                .is_some_and(|limit| limit.time == LimitedTime::Latency)
        });
    let charts = [
        times("TTFT by load", LimitedTime::Ttft),
        times("Latency by load", LimitedTime::Latency).filter(|_| shows_latency),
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
        times("TPOT by load", LimitedTime::Tpot),
        Chart::of(
            "Throughput by load",
            across,
            Axis::linear("output tok/s"),
            [
                Line::new("all", throughputs),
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

/// The median, the tail, and those between that the SLO limits.
fn statistics_of(cell: &Cell) -> Vec<Statistic> {
    let limited = [P90, P95].into_iter().filter(|statistic| {
        cell.clauses()
            .any(|clause| Some(clause.share) == statistic.quantile())
    });
    [P50].into_iter().chain(limited).chain([P99]).collect()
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
                y: times.get(*statistic)?,
                is_hollow: !cell.status.is_trusted(),
                interval: None,
                load: None,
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
