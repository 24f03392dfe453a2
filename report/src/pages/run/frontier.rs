//! The curve that the field publishes: tok/s for each GPU against tok/s for each user.

use super::{load, matrix};
use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Phase, Range, Run};
use tokenswarm_common::units;

use crate::document::picture::{Axis, Chart, Line, Point};

/// The GPUs behind the measured URLs, if the user gave them. An exporter may see idle ones too.
pub(crate) fn gpus(run: &Run) -> Option<f64> {
    let gpus = f64::from(run.setup.replicas?) * run.setup.gpus_per_replica?;
    (gpus > 0.0).then_some(gpus)
}

/// What cells of one curve have in common: a workload's name, or a context of the matrix.
pub(crate) fn workload_of(cell: &Cell) -> String {
    cell.workload
        .clone()
        .unwrap_or_else(|| format!("{} context", units::tokens(cell.context_tokens)))
}

/// With a line for each workload.
pub(crate) fn of_run(run: &Run) -> Option<Chart> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    let added = matrix::added_row(run);
    for cell in run
        .cells
        .iter()
        .filter(|cell| cell.phase != Phase::Prefill && Some(cell.context_tokens) != added)
    {
        workloads
            .entry((cell.context_tokens, workload_of(cell)))
            .or_default()
            .push(cell);
    }
    let gpus = gpus(run);
    chart(
        "",
        gpus.is_some(),
        workloads
            .into_iter()
            .map(|((_, name), cells)| line(&name, cells, gpus)),
    )
}

pub(crate) fn line(name: &str, mut cells: Vec<&Cell>, gpus: Option<f64>) -> Line {
    let gpus = gpus.unwrap_or(1.0);
    let point = |cell: &Cell| {
        Some(Point {
            x: cell.users_speed()?,
            y: cell.output_tokens_per_s? / gpus,
            is_hollow: load::is_doubted_or_missed(cell),
            load: Some(cell.load()),
            interval: cell.output_tokens_per_s_ci95.map(|range| Range {
                low: range.low / gpus,
                high: range.high / gpus,
            }),
        })
    };
    cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
    Line::new(name, cells.into_iter().filter_map(point))
}

pub(crate) fn chart(
    title_end: &str,
    is_per_gpu: bool,
    lines: impl IntoIterator<Item = Line>,
) -> Option<Chart> {
    let (title, unit) = if is_per_gpu {
        ("Each GPU's throughput", "tok/s for each GPU")
    } else {
        ("Throughput", "total tok/s")
    };
    Chart::of(
        format!("{title} against each user's speed{title_end}"),
        Axis::linear("tok/s for each user"),
        Axis::linear(unit),
        lines,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throughput_is_shared_among_all_the_gpus_of_all_replicas() {
        let cell = |total, each| Cell {
            phase: Phase::Decode,
            output_tokens_per_s: Some(total),
            request_tokens_per_s: Some(each),
            ..Cell::default()
        };
        let mut run = Run {
            cells: vec![cell(800.0, 100.0), cell(4000.0, 50.0)],
            ..Run::default()
        };
        let heights = |run: &Run| {
            Vec::from_iter(
                of_run(run).unwrap().lines[0]
                    .points
                    .iter()
                    .map(|point| point.y),
            )
        };
        assert_eq!(heights(&run), [800.0, 4000.0]);
        run.setup.replicas = Some(2);
        run.setup.gpus_per_replica = Some(4.0);
        assert_eq!(heights(&run), [100.0, 500.0]);
    }
}
