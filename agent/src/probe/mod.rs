//! All that is asked of a server without being measured.

pub(crate) mod calibrate;
pub(crate) mod discover;
pub(crate) mod gpu;
mod models;
mod negotiate;
mod pilot;
pub(crate) mod reach;
mod replays;
pub(crate) mod scrape;
