//! Pure functions from results to reports, exports, comparisons and capacity plans.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's needs.

pub mod compare;
mod csv;
mod document;
mod foreign;
mod header;
mod html;
mod load;
mod markdown;
mod matrix;
mod measurements;
mod notes;
mod outline;
mod picture;
mod plain;
pub mod plan;
mod style;
mod summary;

pub use csv::csv;
pub use foreign::{from_llm_inference_bench, hdr_log, to_llm_inference_bench, to_vllm};
pub use style::Style;
pub use summary::{cell_summary, opening_summary};
use tokenswarm_common::result::Run;

/// The report for people.
pub fn report(run: &Run, style: Style) -> String {
    style.render(&if style == Style::Html {
        html::page(run)
    } else {
        outline::document(run)
    })
}
