//! The formats that any document can be written in.

use crate::document::Block;

/// How a document is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// For a terminal.
    Table,
    /// GitHub's flavour.
    Markdown,
    /// One file that needs no network and runs no script.
    Html,
}

impl Style {
    pub(crate) fn render(self, blocks: &[Block]) -> String {
        match self {
            Self::Table => crate::plain::render(blocks),
            Self::Markdown => crate::markdown::render(blocks),
            Self::Html => crate::html::render(blocks),
        }
    }
}
