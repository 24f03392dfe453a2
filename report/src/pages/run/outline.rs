//! The order of a run's report in a terminal or in Markdown.

use tokenswarm_common::result::Run;

use super::answer::{self, Stored};
use super::matrix::Width;
use super::{header, load, matrix, measurements, notes, sessions, setup, timeline, workers};
use crate::document::{Block, paragraph, section, simulated_mark};
use crate::render::Style;

pub(crate) fn document(run: &Run, style: Style, stored: Option<Stored>) -> Vec<Block> {
    let mut blocks = header::top(run);
    blocks.push(answer::whole(run, stored).into());
    if style.is_brief() {
        blocks.extend(main_tables(run, style));
        blocks.extend(load::brief_sections(run));
        blocks.extend(over_time(run, true));
        blocks.extend(measurements::brief_sections(run));
        blocks.extend(notes::brief_sections(run));
    } else {
        blocks.extend(setup::sections(run));
        blocks.extend(main_tables(run, style));
        blocks.extend(load::sections(run));
        blocks.extend(over_time(run, false));
        blocks.extend(notes::failed_checks(run));
        blocks.extend(notes::sections(run));
        blocks.extend(measurements::sections(run));
    }
    blocks
}

fn main_tables(run: &Run, style: Style) -> Vec<Block> {
    let simulated = simulated_mark(run);
    let (grid, unit) = match style {
        Style::Table(_) => (matrix::grid(run, Width::Narrow), " in ms"),
        Style::Markdown | Style::Html => (matrix::grid(run, Width::Wide), ""),
    };
    let legend = paragraph(format!(
        "Total tok/s and median {}{unit}. Rows are contexts; columns are streams.",
        header::first_wait(run)
    ));
    let mut blocks = section(
        format!("Prefill{simulated}: private prompts, never cached"),
        [matrix::prefill(run)],
    );
    blocks.extend(section(
        format!(
            "Sustained decode{simulated}: {}",
            header::prompts(&run.workload)
        ),
        [legend, grid],
    ));
    blocks.extend(measurements::work(run));
    blocks.extend(super::text::sections(run));
    blocks.extend(sessions::sections(run, style.is_brief()));
    blocks
}

fn over_time(run: &Run, is_brief: bool) -> Vec<Block> {
    let mut blocks = timeline::stages(run, is_brief);
    blocks.extend(workers::sections(run, is_brief));
    for part in [timeline::sketches, timeline::findings, timeline::set_aside] {
        blocks.extend(part(run));
    }
    blocks
}
