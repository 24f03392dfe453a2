//! Pure functions from a result to text.

mod csv;
mod document;
mod header;
mod load;
mod markdown;
mod matrix;
mod measurements;
mod notes;
mod plain;
mod summary;

use tokenswarm_common::result::Run;

pub use summary::{cell_summary, plan_summary};

/// The report for a terminal.
pub fn table(run: &Run) -> String {
    plain::render(&matrix::document(run))
}

/// The report as GitHub-flavoured Markdown.
pub fn markdown(run: &Run) -> String {
    markdown::render(&matrix::document(run))
}

/// A row for each cell.
pub fn csv(run: &Run) -> String {
    csv::render(run)
}
