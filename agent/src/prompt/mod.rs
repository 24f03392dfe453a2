//! Makes requests from a recipe.

pub(crate) mod body;
mod grammar;
pub(crate) mod job;
pub(crate) mod request;
pub(crate) mod text;
