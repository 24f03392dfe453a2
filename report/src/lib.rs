//! Pure functions from results to reports, exports, comparisons and capacity plans.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

pub mod compare;
mod csv;
mod document;
mod header;
mod html;
mod interop;
mod load;
mod markdown;
mod matrix;
mod measurements;
mod notes;
mod outline;
mod picture;
mod plain;
pub mod plan;
mod sessions;
mod setup;
mod style;
mod summary;
mod timeline;

pub use csv::csv;
pub use interop::{hdr_log, import, to_llm_inference_bench, to_vllm};
pub use style::Style;
pub use summary::{cell_summary, opening_summary};
use tokenswarm_common::result::Run;

/// The report for people.
pub fn report(run: &Run, style: Style) -> String {
    let mut blocks = match style {
        Style::Html => html::page(run),
        Style::Table | Style::Markdown => outline::document(run),
    };
    if run.workload.whole_replies {
        blocks = blocks
            .into_iter()
            .map(document::Block::without_empty_columns)
            .collect();
    }
    style.render(&blocks)
}
