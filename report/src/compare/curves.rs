//! Several results' curves, in the same charts.

use std::collections::BTreeSet;

use tokenswarm_common::result::{Cell, Phase, Run, Statistic};
use tokenswarm_common::units;

use crate::picture::{Axis, Chart, Line, Point};

/// More would make the page slow to open.
const MOST_WORKLOADS: usize = 12;

/// What cells of one curve have in common: a workload's name, or a context of the matrix.
pub(super) fn workload_of(cell: &Cell) -> String {
    cell.workload
        .clone()
        .unwrap_or_else(|| format!("{} context", units::tokens(cell.context_tokens)))
}

pub(super) fn loaded_cells(run: &Run) -> impl Iterator<Item = &Cell> {
    run.cells
        .iter()
        .filter(|cell| cell.phase != Phase::Prefill && cell.status.is_trusted() && !cell.partial)
}

pub(super) fn charts(results: &[(&str, &Run)]) -> Vec<Chart> {
    let all = || results.iter().flat_map(|(_, run)| loaded_cells(run));
    let mut seen = BTreeSet::new();
    let workloads = all()
        .map(workload_of)
        .filter(|name| seen.insert(name.clone()))
        .take(MOST_WORKLOADS);
    let load = Axis::linear(if all().any(|cell| cell.phase.is_open()) {
        "offered requests/s"
    } else {
        "streams"
    });
    let unit = all().find_map(Cell::work).map_or("tok/s", |(_, unit)| unit);
    let mut charts = Vec::new();
    for workload in workloads {
        let lines = |point: fn(&Cell) -> Option<Point>| {
            Vec::from_iter(results.iter().map(|(name, run)| {
                let mut cells: Vec<_> = loaded_cells(run)
                    .filter(|cell| workload_of(cell) == workload)
                    .collect();
                cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
                Line::new(*name, cells.into_iter().filter_map(point))
            }))
        };
        charts.extend(Chart::of(
            format!("Throughput against each user's speed: {workload}"),
            Axis::linear("tok/s for each user"),
            Axis::linear("total tok/s"),
            lines(|cell| {
                Some(Point::solid(
                    cell.request_tokens_per_s?,
                    cell.output_tokens_per_s?,
                ))
            }),
        ));
        charts.extend(Chart::of(
            format!("Throughput by load: {workload}"),
            load,
            Axis::linear(unit),
            lines(|cell| Some(Point::solid(cell.load(), cell.work()?.0))),
        ));
        charts.extend(Chart::of(
            format!("Median wait by load: {workload}"),
            load,
            Axis::MILLISECONDS,
            lines(|cell| {
                Some(Point::solid(
                    cell.load(),
                    cell.told(cell.users_wait(), Statistic::P50)?,
                ))
            }),
        ));
    }
    charts
}
