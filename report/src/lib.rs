//! Pure functions from results to reports, exports, comparisons and capacity plans.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod answer;
pub mod compare;
mod csv;
mod document;
mod frontier;
mod header;
mod html;
mod interop;
mod live;
mod load;
mod markdown;
mod matrix;
mod measurements;
mod notes;
mod outline;
mod picture;

pub mod plan;
mod prediction;
mod sessions;
mod setup;
mod sparkline;
mod style;
mod summary;
mod terminal;
mod timeline;

pub use answer::Stored;
pub use csv::csv;
pub use interop::{hdr_log, import, to_llm_inference_bench, to_vllm};
pub use live::{Health, LiveView};
pub use prediction::Predictions;
pub use style::Style;
pub use summary::{cell_summary, opening_summary};
pub use terminal::Screen;
use tokenswarm_common::result::Run;

/// The report for people. If it is told where the result is, it suggests the next command.
pub fn report(run: &Run, style: Style, stored: Option<Stored>) -> String {
    let mut blocks = match style {
        Style::Html => html::page(run),
        Style::Table(_) => outline::document(run, style, stored),
        Style::Markdown => outline::document(run, style, None),
    };
    if run.workload.whole_replies {
        blocks = blocks
            .into_iter()
            .map(document::Block::without_empty_columns)
            .collect();
    }
    style.render(&blocks)
}
