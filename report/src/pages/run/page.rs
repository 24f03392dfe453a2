//! The order of a run's page: the headline and the verdict, the main table and the charts, and then the rest, folded.

use tokenswarm_common::result::{Cell, Run, Status};
use tokenswarm_common::units::grouped;

use super::{course, pictures};
use crate::document::{Block, Visual, charts, folded, millis, paragraph, row, section, table};

use super::{
    answer, header, load, matrix, measurements, notes, sessions, setup, timeline, workers,
};

/// More would make the page slow to open.
const MOST_TIMELINES: usize = 12;

pub(crate) fn page(run: &Run) -> Vec<Block> {
    let mut blocks = header::top_of_page(run);
    blocks.push(Block::Visual(Visual::Tiles(answer::tiles(run))));
    blocks.push(answer::beside_tiles(run).into());
    blocks.extend(findings(run));
    blocks.push(Block::Heading("Details".into()));
    blocks.extend(folded(details(run)));
    blocks
}

/// What a reader came for.
fn findings(run: &Run) -> Vec<Block> {
    let mut blocks = Vec::new();
    if is_in_doubt(run) {
        blocks.extend(notes::failed_checks(run));
    }
    if let Some(heat) = pictures::heat(run) {
        let mut legend = format!(
            "Total tok/s, each user's, and the median {}. Rows are contexts and columns are streams, with {}.",
            header::first_wait(run),
            header::prompts(&run.workload)
        );
        if matrix::added_row(run).is_some() {
            legend += " The extra row shows more streams than the others have room for, and is in no headline.";
        }
        blocks.extend(section(
            "Sustained decode",
            [paragraph(legend), Block::Visual(Visual::Heat(heat))],
        ));
    }
    blocks.extend(setup::launch_command(run));
    blocks.extend(timeline::stages(run, false));
    blocks.extend(timeline::findings(run));
    blocks.extend(load::brief_sections(run));
    blocks.extend(measurements::work(run));
    blocks.extend(super::text::sections(run));
    blocks.extend(sessions::sections(run, false));
    blocks.extend(workers::sections(run, false));
    for cell in timeline::cells_with_a_course(run) {
        blocks.extend(section(
            format!("Over time: {}", cell.label()),
            [charts(course::charts(cell))],
        ));
    }
    let mut pictures = pictures::loads(run);
    pictures.extend(pictures::speeds(run));
    let legend = "A number beside a point is its streams or its rate, and a bar is its 95% interval. A ring marks a cell that missed the SLO or can't be trusted.";
    blocks.extend(section("Charts", [paragraph(legend), charts(pictures)]));
    blocks
}

/// A search fails its heavier probes on purpose.
fn is_in_doubt(run: &Run) -> bool {
    !run.is_search() && run.cells.iter().any(|cell| cell.status.is_untrusted())
}

fn details(run: &Run) -> Vec<Block> {
    let measured = measurements::measured_cells(run);
    let mut blocks = section(
        "Prefill: private prompts, never cached",
        [matrix::prefill(run)],
    );
    blocks.extend(load::sections(run));
    blocks.extend(section(
        "Latency percentiles",
        [charts(pictures::percentiles(&measured))],
    ));
    if !is_in_doubt(run) {
        blocks.extend(notes::failed_checks(run));
    }
    blocks.extend(notes::sections(run));
    let in_view = Vec::from_iter(timeline::cells_with_a_course(run));
    // A valid cell of a matrix is a flat line.
    let has_a_story = |cell: &&Cell| {
        !in_view.contains(cell) && (cell.workload.is_some() || cell.status != Status::Valid)
    };
    let mut courses = Vec::from_iter(measured.into_iter().filter(has_a_story));
    courses.sort_by_key(|cell| cell.status.is_trusted());
    blocks.extend(section(
        "Cells second by second",
        courses
            .into_iter()
            .filter_map(|cell| folded_course(cell, cell.label()))
            .take(MOST_TIMELINES),
    ));
    blocks.extend(timeline::set_aside(run));
    let of_attempt =
        |cell: &Cell| folded_course(cell, format!("{}, attempt {}", cell.label(), cell.attempts));
    blocks.extend(
        run.partial_cells
            .iter()
            .filter_map(of_attempt)
            .take(MOST_TIMELINES),
    );
    blocks.extend(measurements::sections(run));
    blocks.extend(section("Agents", [agents(run)]));
    blocks.extend(setup::facts(run));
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
