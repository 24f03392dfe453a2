//! The order of a run's report in a terminal or in Markdown.

use tokenswarm_common::result::Run;

use crate::answer::{self, Stored};
use crate::document::{Block, paragraph, section, simulated_mark};
use crate::style::Style;
use crate::{header, load, matrix, measurements, notes, sessions, setup, timeline};

pub(crate) fn document(run: &Run, style: Style, stored: Option<Stored>) -> Vec<Block> {
    let mut blocks = header::top(run);
    blocks.push(answer::whole(run, stored).into());
    if style.is_brief() {
        blocks.extend(main_tables(run, style));
        blocks.extend(load::brief_sections(run));
        blocks.extend(over_time(run, timeline::brief_stages));
        blocks.extend(measurements::brief_sections(run));
        blocks.extend(notes::brief_sections(run));
    } else {
        blocks.extend(setup::sections(run));
        blocks.extend(main_tables(run, style));
        blocks.extend(load::sections(run));
        blocks.extend(over_time(run, timeline::stages));
        blocks.extend(notes::failed_checks(run));
        blocks.extend(notes::sections(run));
        blocks.extend(measurements::sections(run));
    }
    blocks
}

fn main_tables(run: &Run, style: Style) -> Vec<Block> {
    let simulated = simulated_mark(run);
    let (grid, unit) = match style {
        Style::Table(_) => (matrix::narrow_grid(run), " in ms"),
        Style::Markdown | Style::Html => (matrix::grid(run), ""),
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
    let left_out: &[&str] = if style.is_brief() {
        &["Status", "Own\nreplies"]
    } else {
        &[]
    };
    blocks.extend(
        sessions::sections(run)
            .into_iter()
            .map(|block| block.without(left_out)),
    );
    blocks
}

fn over_time(run: &Run, stages: fn(&Run) -> Vec<Block>) -> Vec<Block> {
    [
        stages,
        timeline::sketches,
        timeline::findings,
        timeline::set_aside,
    ]
    .into_iter()
    .flat_map(|part| part(run))
    .collect()
}
