//! A cell's charts over time.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Activity, Cell, Period};
use tokenswarm_stats::mean;

use super::timeline::{Value, failures_per_s};
use crate::document::picture::{Axis, Chart, Line, Point};

/// A line of seconds is averaged down to this many points.
const MOST_POINTS: usize = 240;

pub(super) fn charts(cell: &Cell) -> Vec<Chart> {
    let mut charts = of_requests(cell);
    charts.extend(of_the_server(cell));
    charts
}

fn chart(title: &str, up: Axis, lines: impl IntoIterator<Item = Line>) -> Option<Chart> {
    Chart::of(title, Axis::linear("seconds"), up, lines)
}

/// Percentiles can't be averaged, so each entry of the timeline is a point.
fn of_requests(cell: &Cell) -> Vec<Chart> {
    let line = |name: &str, value: Value| {
        let point = |period: &Period| Some(Point::solid(period.end_s(), value(period)?));
        Line::new(name, cell.timeline.iter().filter_map(point))
    };
    let mut load = vec![
        line("offered", |period| period.offered_requests_per_s),
        line("completed", |period| period.requests_per_s),
    ];
    if cell.timeline.iter().any(|period| period.failed > 0) {
        load.push(line("failed", failures_per_s));
    }
    let charts = [
        chart("Requests", Axis::linear("requests/s"), load),
        chart(
            "Time to first token",
            Axis::MILLISECONDS,
            [
                line("p50", |period| period.ttft_ms.p50),
                line("p99", |period| period.ttft_ms.p99),
            ],
        )
        .map(|chart| chart.limited(cell, LimitedTime::Ttft)),
        chart(
            "Latency",
            Axis::MILLISECONDS,
            [
                line("p50", |period| period.latency_ms.p50),
                line("p99", |period| period.latency_ms.p99),
            ],
        )
        .filter(|_| cell.ttft_ms.is_none())
        .map(|chart| chart.limited(cell, LimitedTime::Latency)),
        chart(
            "TPOT",
            Axis::linear("ms"),
            [
                line("p50", |period| period.tpot_ms.p50),
                line("p99", |period| period.tpot_ms.p99),
            ],
        )
        .map(|chart| chart.limited(cell, LimitedTime::Tpot)),
        chart(
            "Requests that met the SLO",
            Axis::linear("%"),
            [line("", |period| Some(period.slo_attainment? * 100.0))],
        ),
    ];
    charts.into_iter().flatten().collect()
}

fn of_the_server(cell: &Cell) -> Vec<Chart> {
    let theirs = |name, value: fn(&Activity) -> Option<f64>| {
        let point = |second: &Activity| Some(Point::solid(second.at_s, value(second)?));
        averaged(
            name,
            cell.server_by_second.iter().filter_map(point).collect(),
        )
    };
    let ours = (1..)
        .zip(&cell.output_tokens_by_second)
        .map(|(at, tokens)| Point::solid(at.into(), *tokens));
    let charts = [
        chart(
            "Output",
            Axis::linear("tok/s"),
            [
                averaged("output, by our count", ours.collect()),
                theirs("by the server's", |second| second.output_tokens_per_s),
            ],
        ),
        chart(
            "Requests in the server",
            Axis::linear("requests"),
            [
                theirs("running", |second| second.running),
                theirs("waiting", |second| second.waiting),
            ],
        ),
        chart(
            "The server's cache",
            Axis::linear("%"),
            [
                theirs("KV use", |second| Some(second.kv_usage? * 100.0)),
                theirs("prefix hits", |second| {
                    Some(second.prefix_hit_rate? * 100.0)
                }),
            ],
        ),
        chart(
            "Prompts",
            Axis::linear("tok/s"),
            [theirs("", |second| second.prompt_tokens_per_s)],
        ),
    ];
    charts.into_iter().flatten().collect()
}

/// Each new point is the mean of a span, at the span's end.
fn averaged(name: &str, points: Vec<Point>) -> Line {
    let spans = points.chunks(points.len().div_ceil(MOST_POINTS).max(1));
    let average = |span: &[Point]| {
        Some(Point::solid(
            span.last()?.x,
            mean(span.iter().map(|point| point.y))?,
        ))
    };
    Line::new(name, spans.filter_map(average))
}
