//! Reads what a run has saved.

use std::fs::File;
use std::path::Path;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::tally::Series;
use tokenswarm_common::text;

use super::hdr_log;
use super::layout::{RESULT_FILE, RESULT_LIMIT, is_ours};
use crate::error::Error;

/// The text of a result's file, given that or its directory.
pub fn read_result_text(path: &Path) -> Result<String, Error> {
    let path = if path.is_dir() {
        &path.join(RESULT_FILE)
    } else {
        path
    };
    text::read(File::open(path), RESULT_LIMIT).map_err(|cause| unreadable(path, &cause))
}

/// Reads a result from its directory or its file.
pub fn read_result(path: &Path) -> Result<Run, Error> {
    Run::from_json(&read_result_text(path)?).map_err(|cause| unreadable(path, &cause))
}

/// The HdrHistogram log of a cell of the result at `path`, if it has one.
pub fn read_histograms(path: &Path, cell: &Cell) -> Result<Option<String>, Error> {
    let directory = if path.is_dir() {
        path
    } else {
        &path.with_file_name("")
    };
    match &cell.histograms {
        Some(name) if is_ours(name) => read_result_text(&directory.join(name)).map(Some),
        _ => Ok(None),
    }
}

/// What can be read of that log's histograms and ledgers.
pub fn read_series(path: &Path, cell: &Cell) -> Series {
    let log = read_histograms(path, cell).ok().flatten();
    log.and_then(|log| hdr_log::read(&log)).unwrap_or_default()
}

fn unreadable(path: &Path, cause: &str) -> Error {
    Error::Input(format!("can't read {}: {cause}.", path.display()))
}
