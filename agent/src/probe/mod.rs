//! All that is asked of a server without being measured.

pub(crate) mod calibrate;
pub(crate) mod discover;
pub(crate) mod gpu;
mod models;
pub(crate) mod reach;
pub(crate) mod scrape;
mod trial;
