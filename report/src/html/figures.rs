//! A run's heat map and charts.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::result::{Activity, Cell, Phase, Run, Summary};
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::{self, grouped};

use crate::document::millis;
use crate::load::curve;
use crate::matrix::{Place, places, row_name};
use crate::picture::{Axis, Chart, Heat, Line, Patch, Point};

/// A timeline is averaged down to this many points.
const MOST_POINTS: usize = 240;
const MOST_LINES: usize = 8;

fn speed(place: &Place, of: fn(&Cell) -> Option<f64>) -> Option<f64> {
    mean(place.0.iter().filter_map(|cell| of(cell)))
}

pub(super) fn heat(run: &Run) -> Option<Heat> {
    let rows = places(run, Phase::Decode);
    let levels: BTreeSet<u32> = rows.values().flat_map(|row| row.keys()).copied().collect();
    let total = |place: &Place| speed(place, |cell| cell.output_tokens_per_s);
    let most = rows
        .values()
        .flat_map(|row| row.values())
        .filter(|place| place.status().is_trusted())
        .filter_map(total)
        .fold(1e-9, f64::max);
    let patch = |place: &Place| Patch {
        status: place.status(),
        figure: total(place).zip(place.speed()).map(|(total, text)| {
            (
                (total / most).clamp(0.0, 1.0).sqrt(),
                text,
                millis(place.ttft()),
            )
        }),
    };
    (!rows.is_empty()).then(|| Heat {
        head: ["Context".into()]
            .into_iter()
            .chain(levels.iter().map(|level| grouped(*level)))
            .collect(),
        rows: rows
            .iter()
            .map(|(key, row)| {
                (
                    row_name(run, *key),
                    levels
                        .iter()
                        .map(|level| row.get(level).map(patch))
                        .collect(),
                )
            })
            .collect(),
    })
}

pub(super) fn matrix(run: &Run) -> Vec<Chart> {
    let point = |place: &Place, x: Option<f64>, y: Option<f64>| {
        Some(Point {
            x: x?,
            y: y?,
            is_hollow: !place.status().is_trusted(),
        })
    };
    let rows = places(run, Phase::Decode)
        .into_iter()
        .map(|((context, _), row)| Line {
            name: format!("{} context", units::tokens(context)),
            points: row
                .values()
                .filter_map(|place| {
                    point(
                        place,
                        speed(place, |cell| cell.request_tokens_per_s),
                        speed(place, |cell| cell.output_tokens_per_s),
                    )
                })
                .collect(),
        });
    let prefills = places(run, Phase::Prefill);
    let prefills = prefills.iter().filter_map(|((context, _), row)| {
        row.values().find_map(|place| {
            point(
                place,
                Some((*context).into()),
                speed(place, |cell| cell.prompt_tokens_per_s),
            )
        })
    });
    [
        Chart::of(
            "Throughput against each user's speed",
            (Axis::Linear, "tok/s a request"),
            (Axis::Linear, "total tok/s"),
            rows,
        ),
        Chart::of(
            "Prefill by context",
            (Axis::Tokens, "prompt tokens"),
            (Axis::Linear, "prompt tok/s"),
            [Line {
                name: String::new(),
                points: prefills.collect(),
            }],
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Latency and throughput by load, for each workload.
pub(super) fn loads(run: &Run) -> Vec<Chart> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    curve(run).into_iter().for_each(|cell| {
        workloads
            .entry(cell.workload.as_deref().unwrap_or_default())
            .or_default()
            .push(cell)
    });
    let is_one = workloads.len() == 1;
    let charts = |(name, mut cells): (&str, Vec<&Cell>)| {
        cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
        let named = |chart: Chart| {
            if is_one {
                chart
            } else {
                Chart {
                    title: format!("{}: {name}", chart.title),
                    ..chart
                }
            }
        };
        by_load(&cells).into_iter().map(named).collect::<Vec<_>>()
    };
    workloads.into_iter().flat_map(charts).collect()
}

fn by_load(cells: &[&Cell]) -> Vec<Chart> {
    let across = (
        Axis::Linear,
        if cells.iter().any(|cell| cell.phase.is_open()) {
            "offered requests/s"
        } else {
            "streams"
        },
    );
    let line = |name: &str, value: &dyn Fn(&Cell) -> Option<f64>| {
        let point = |cell: &&Cell| {
            Some(Point {
                x: cell.load(),
                y: value(cell)?,
                is_hollow: !cell.status.is_trusted() || cell.slo_met == Some(false),
            })
        };
        Line {
            name: name.into(),
            points: cells.iter().filter_map(point).collect(),
        }
    };
    let times = |title, of: fn(&Cell) -> Option<&Summary>| {
        Chart::of(
            title,
            across,
            (Axis::Decades, "ms"),
            ["p50", "p99"].map(|name| line(name, &|cell| of(cell)?.get(name))),
        )
    };
    let charts = [
        times("TTFT by load", Cell::users_ttft),
        times("Time between tokens by load", |cell| cell.tpot_ms.as_ref()),
        Chart::of(
            "Throughput by load",
            across,
            (Axis::Linear, "output tok/s"),
            [
                line("all", &|cell| cell.output_tokens_per_s),
                line("within the SLO", &|cell| cell.goodput_tokens_per_s),
            ],
        ),
        Chart::of(
            "Requests that met the SLO",
            across,
            (Axis::Linear, "%"),
            [line("", &|cell| Some(cell.slo_attainment? * 100.0))],
        ),
    ];
    charts
        .into_iter()
        .flatten()
        .filter(|_| cells.len() > 1)
        .collect()
}

/// Of a few cells, evenly chosen.
pub(super) fn percentiles(cells: &[&Cell]) -> Vec<Chart> {
    const NAMES: &[&str] = &["p50", "p90", "p95", "p99", "max"];
    let chart = |title, of: fn(&Cell) -> Option<&Summary>| {
        let line = |cell: &&Cell| {
            let point = |(place, name): (u8, &&str)| {
                Some(Point {
                    x: place.into(),
                    y: of(cell)?.get(name)?,
                    is_hollow: !of(cell)?.carries(name) || !cell.status.is_trusted(),
                })
            };
            Line {
                name: cell.label(),
                points: (0..).zip(NAMES).filter_map(point).collect(),
            }
        };
        Chart::of(
            title,
            (Axis::Named(NAMES), "percentile"),
            (Axis::Decades, "ms"),
            cells
                .iter()
                .step_by(cells.len().div_ceil(MOST_LINES).max(1))
                .map(line),
        )
    };
    [
        chart("Time to first token", Cell::users_ttft),
        chart("Gap between chunks", |cell| cell.chunk_gap_ms.as_ref()),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub(super) fn timeline(cell: &Cell) -> Vec<Chart> {
    let line = |name: &str, points: Vec<(f64, f64)>| {
        let average = |points: &[(f64, f64)]| {
            Some(Point {
                x: points.last()?.0,
                y: mean(points.iter().map(|point| point.1))?,
                is_hollow: false,
            })
        };
        Line {
            name: name.into(),
            points: points
                .chunks(points.len().div_ceil(MOST_POINTS).max(1))
                .filter_map(average)
                .collect(),
        }
    };
    let theirs = |name, value: fn(&Activity) -> Option<f64>| {
        line(
            name,
            cell.server_by_second
                .iter()
                .filter_map(|second| Some((second.at_s, value(second)?)))
                .collect(),
        )
    };
    let ours = line(
        "output, by our count",
        (1..)
            .map(f64::from)
            .zip(cell.output_tokens_by_second.iter().copied())
            .collect(),
    );
    let chart = |title, unit, lines: Vec<Line>| {
        Chart::of(
            title,
            (Axis::Linear, "seconds"),
            (Axis::Linear, unit),
            lines,
        )
    };
    [
        chart(
            "Output",
            "tok/s",
            vec![
                ours,
                theirs("by the server's", |second| second.output_tokens_per_s),
            ],
        ),
        chart(
            "Requests in the server",
            "requests",
            vec![
                theirs("running", |second| second.running),
                theirs("waiting", |second| second.waiting),
            ],
        ),
        chart(
            "The server's cache",
            "%",
            vec![
                theirs("KV use", |second| Some(second.kv_usage? * 100.0)),
                theirs("prefix hits", |second| {
                    Some(second.prefix_hit_rate? * 100.0)
                }),
            ],
        ),
        chart(
            "Prompts",
            "tok/s",
            vec![theirs("", |second| second.prompt_tokens_per_s)],
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}
