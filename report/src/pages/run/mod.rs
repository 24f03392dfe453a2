//! The report of one run. `outline` orders it for a terminal and Markdown, and `page` for HTML.

mod answer;
mod classes;
mod course;
pub(super) mod curve;
pub(super) mod frontier;
pub(crate) mod header;
pub(super) mod load;
mod long_run;
mod matrix;
mod measurements;
pub(crate) mod notes;
mod outline;
mod page;
mod pictures;
mod sessions;
mod setup;
pub(crate) mod stability;
mod summary;
pub(crate) mod text;
mod timeline;
mod workers;

pub use answer::Stored;
pub use setup::meta_keys;
pub use summary::{cell_summary, opening_summary};
use tokenswarm_common::result::Run;

use crate::document::Block;
use crate::render::Style;

/// If it is told where the result is, it suggests the next command.
pub fn report(run: &Run, style: Style, stored: Option<Stored>) -> String {
    let mut blocks = match style {
        Style::Html => page::page(run),
        Style::Table(_) => outline::document(run, style, stored),
        Style::Markdown => outline::document(run, style, None),
    };
    if run.workload.whole_replies {
        blocks = blocks
            .into_iter()
            .map(Block::without_empty_columns)
            .collect();
    }
    style.render(&blocks)
}

/// The top of its page, as one SVG.
pub fn picture(run: &Run) -> String {
    crate::render::card(&page::page(run))
}
