//! Makes requests from a recipe.

pub(crate) mod body;
pub(crate) mod factory;
mod grammar;
pub(crate) mod head;
pub(crate) mod image;
pub(crate) mod job;
pub(crate) mod layout;
mod marks;
mod passages;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod tone;
