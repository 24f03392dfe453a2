//! A document as one page of HTML.

mod chart;
mod escape;
mod markup;

pub(super) use markup::render;
