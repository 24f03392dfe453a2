//! The order of a run's report in a terminal or in Markdown.

use tokenswarm_common::result::Run;

use crate::document::{Block, section};
use crate::matrix::{grid, prefill};
use crate::{header, load, measurements, notes};

pub(crate) fn document(run: &Run) -> Vec<Block> {
    let simulated = if run.target.simulated {
        " (simulated)"
    } else {
        ""
    };
    let mut blocks = header::top(run);
    blocks.extend(header::setup(run));
    blocks.extend(section(
        format!("Prefill{simulated}: private prompts, never cached"),
        [prefill(run)],
    ));
    let legend =
        "Total tok/s and median TTFT. Rows are context length; columns are requests at once.";
    blocks.extend(section(
        format!(
            "Sustained decode{simulated}: {}",
            header::prompts(&run.workload)
        ),
        [Block::Paragraph(legend.into()), grid(run)],
    ));
    blocks.extend(
        [
            load::answer(run),
            load::sections(run),
            notes::failed_checks(run),
        ]
        .into_iter()
        .flatten(),
    );
    blocks.extend(notes::sections(run));
    blocks.extend(measurements::sections(run));
    blocks
}
