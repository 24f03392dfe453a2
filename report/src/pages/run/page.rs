//! The order of a run's page: the headline and the verdicts, then the pictures, then the tables.

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::units::grouped;

use super::{course, pictures};
use crate::document::{Block, Visual, charts, millis, paragraph, row, section, table};

use super::{
    answer, frontier, header, load, matrix, measurements, notes, sessions, setup, timeline, workers,
};

/// More would make the page slow to open.
const MOST_TIMELINES: usize = 100;

pub(crate) fn page(run: &Run) -> Vec<Block> {
    let measured = measurements::measured_cells(run);
    let mut blocks = header::top_of_page(run);
    blocks.push(Block::Visual(Visual::Tiles(answer::tiles(run))));
    blocks.push(answer::beside_tiles(run).into());
    // A search fails its heavier probes on purpose, so there the checks come later.
    if !run.is_search() {
        blocks.extend(notes::failed_checks(run));
    }
    if let Some(heat) = pictures::heat(run) {
        let legend = format!(
            "Total tok/s and median {}, by context and requests at once, with {}.",
            header::first_wait(run),
            header::prompts(&run.workload)
        );
        blocks.extend(section(
            "Sustained decode",
            [paragraph(legend), Block::Visual(Visual::Heat(heat))],
        ));
    }
    blocks.extend(measurements::work(run));
    blocks.extend(super::text::sections(run));
    blocks.extend(sessions::sections(run, false));
    blocks.extend(timeline::stages(run, false));
    blocks.extend(timeline::findings(run));
    blocks.extend(workers::sections(run, false));
    let in_view: Vec<_> = timeline::cells_with_a_course(run).collect();
    for cell in &in_view {
        blocks.extend(section(
            format!("Over time: {}", cell.label()),
            [charts(course::charts(cell))],
        ));
    }
    let mut legend =
        "A bar through a point is its 95% interval. Point at it for its values.".to_owned();
    if frontier::gpus(run).is_none() {
        legend += " A run with --replicas and --gpus-per-replica shows tok/s for each GPU.";
    }
    blocks.extend(section(
        "Speed",
        [paragraph(legend), charts(pictures::speeds(run))],
    ));
    blocks.extend(section(
        "Load",
        [
            paragraph("A ring marks a cell that missed the SLO or can't be trusted."),
            charts(pictures::loads(run)),
        ],
    ));
    blocks.extend(load::sections(run));
    if run.is_search() {
        blocks.extend(notes::failed_checks(run));
    }
    blocks.extend(section(
        "Latency percentiles",
        [
            paragraph("A ring marks a cell that can't be trusted."),
            charts(pictures::percentiles(&measured)),
        ],
    ));
    blocks.extend(section(
        "Prefill: private prompts, never cached",
        [matrix::prefill(run)],
    ));
    blocks.extend(notes::sections(run));
    blocks.extend(section(
        "Each cell, second by second",
        measured
            .into_iter()
            .filter(|cell| !in_view.contains(cell))
            .filter_map(|cell| folded_course(cell, cell.label()))
            .take(MOST_TIMELINES),
    ));
    blocks.extend(timeline::set_aside(run));
    blocks.extend(
        run.partial_cells
            .iter()
            .filter_map(|cell| {
                folded_course(cell, format!("{}, attempt {}", cell.label(), cell.attempts))
            })
            .take(MOST_TIMELINES),
    );
    blocks.extend(measurements::sections(run));
    blocks.extend(section("Agents", [agents(run)]));
    blocks.extend(setup::sections(run));
    blocks
}

fn folded_course(cell: &Cell, title: String) -> Option<Block> {
    let course = course::charts(cell);
    (!course.is_empty()).then(|| Block::Visual(Visual::Fold(title, vec![charts(course)])))
}

fn agents(run: &Run) -> Block {
    let rows = run.agents.iter().map(|agent| {
        row![
            agent.name.clone(),
            agent.platform.clone(),
            grouped(agent.cores),
            grouped(agent.open_files),
            millis(agent.round_trip_ms),
        ]
    });
    table(
        &["Name", "Platform", "Cores", "Open files", "Round trip"],
        2,
        rows,
    )
}
