//! A run as one page, and any document as HTML.

mod chart;
mod course;
mod escape;
mod markup;
mod page;
mod pictures;

pub(crate) use markup::render;
pub(crate) use page::page;
