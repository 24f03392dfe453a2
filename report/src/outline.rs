//! The order of a run's report in a terminal or in Markdown.

use tokenswarm_common::result::Run;

use crate::document::{Block, paragraph, section};
use crate::sessions;
use crate::{header, load, matrix, measurements, notes, setup, timeline};

pub(crate) fn document(run: &Run) -> Vec<Block> {
    let simulated = crate::document::simulated_mark(run);
    let prompts = header::prompts(&run.workload);
    let legend = paragraph(format!(
        "Total tok/s and median {}. Rows are context length; columns are requests at once.",
        header::first_wait(run)
    ));

    let mut blocks = header::top(run);
    blocks.extend(setup::sections(run));
    blocks.extend(section(
        format!("Prefill{simulated}: private prompts, never cached"),
        [matrix::prefill(run)],
    ));
    blocks.extend(section(
        format!("Sustained decode{simulated}: {prompts}"),
        [legend, matrix::grid(run)],
    ));
    blocks.extend(load::answer(run));
    blocks.extend(measurements::work(run));
    blocks.extend(sessions::sections(run));
    blocks.extend(load::sections(run));
    blocks.extend(timeline::stages(run));
    blocks.extend(timeline::sketches(run));
    blocks.extend(timeline::findings(run));
    blocks.extend(timeline::set_aside(run));
    blocks.extend(notes::failed_checks(run));
    blocks.extend(notes::sections(run));
    blocks.extend(measurements::sections(run));
    blocks
}
