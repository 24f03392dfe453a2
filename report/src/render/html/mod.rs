//! A document as one page of HTML.

mod card;
mod chart;
mod escape;
mod markup;

pub(crate) use card::card;
pub(super) use markup::render;
