//! Pure functions from results to reports, exports, comparisons and capacity plans.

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
mod plain;
pub mod plan;
mod summary;

pub use csv::csv;
pub use document::Style;
pub use foreign::{from_llm_inference_bench, hdr_log, to_llm_inference_bench, to_vllm};

pub use summary::{cell_summary, plan_summary};
use tokenswarm_common::result::Run;

/// The report for people.
pub fn report(run: &Run, style: Style) -> String {
    style.render(&if style == Style::Html { html::page(run) } else { matrix::document(run) })
}
