//! Makes requests from a recipe.

pub(crate) mod body;
pub(crate) mod code;
pub(crate) mod factory;
mod grammar;
pub(crate) mod head;
pub(crate) mod image;
pub(crate) mod job;
pub(crate) mod layout;
mod marks;
pub(crate) mod own_text;
mod passages;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod tone;
