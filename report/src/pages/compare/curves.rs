//! Several results' curves, in the same charts.

use crate::pages::run::frontier::{self, workload_of};
use std::collections::BTreeSet;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_decide::rank::loaded_cells;

use crate::document::picture::{Axis, Chart, Line, Point};

/// More would make the page slow to open.
const MOST_WORKLOADS: usize = 12;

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
    let is_per_gpu = results.iter().all(|(_, run)| frontier::gpus(run).is_some());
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
        let frontiers = results.iter().map(|(name, run)| {
            let cells = loaded_cells(run)
                .filter(|cell| workload_of(cell) == workload)
                .collect();
            frontier::line(name, cells, frontier::gpus(run).filter(|_| is_per_gpu))
        });
        charts.extend(frontier::chart(
            &format!(": {workload}"),
            is_per_gpu,
            frontiers,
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
            lines(|cell| Some(Point::solid(cell.load(), cell.users_wait()?.p50?))),
        ));
    }
    charts
}
