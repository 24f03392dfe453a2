//! The formats that any document can be written in.

mod html;
mod markdown;
pub(crate) mod terminal;

pub(crate) use html::card;
use terminal::Screen;

use crate::document::Block;

/// How a document is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// For a terminal or a pipe.
    Table(Screen),
    /// GitHub's flavour.
    Markdown,
    /// One file that needs no network and runs no script.
    Html,
}

impl Style {
    pub(crate) fn render(self, blocks: &[Block]) -> String {
        match self {
            Self::Table(screen) => screen.render(blocks),
            Self::Markdown => markdown::render(blocks),
            Self::Html => html::render(blocks),
        }
    }

    /// It leaves out what `--details` has.
    pub(crate) fn is_brief(self) -> bool {
        matches!(self, Self::Table(screen) if !screen.details)
    }
}
