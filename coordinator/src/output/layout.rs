//! The files of a result directory.

use tokenswarm_common::result::Cell;

/// The config file that repeats a run.
pub const SETTINGS_FILE: &str = "settings.toml";
pub(super) const RESULT_FILE: &str = "result.json";
pub(super) const REPORT_FILE: &str = "report.md";
pub(super) const PAGE_FILE: &str = "report.html";
/// The result comes first, since it tells whether a directory holds a run.
pub(super) const FILES: [&str; 4] = [RESULT_FILE, SETTINGS_FILE, REPORT_FILE, PAGE_FILE];
pub(super) const HISTOGRAMS: &str = "histograms";
pub(super) const RECORDS: &str = "requests";

/// The most bytes that are read of a result.
pub(super) const RESULT_LIMIT: u64 = 512 * 1024 * 1024;

/// `index` is the cell's place in the result.
pub(super) fn histograms_file(index: usize, cell: &Cell) -> String {
    format!("{HISTOGRAMS}/{}.hlog", stem(index, cell))
}

pub(super) fn records_file(index: usize, cell: &Cell) -> String {
    format!("{RECORDS}/{}.jsonl", stem(index, cell))
}

/// A partial attempt's files keep their own name, so that no later attempt replaces them.
fn stem(index: usize, cell: &Cell) -> String {
    let whole = format!("{index:03}-{}", cell.phase.name());
    if cell.partial {
        format!("{whole}-partial-{}", cell.attempts)
    } else {
        whole
    }
}

/// A name that a run could have written. None leads out of the directory.
pub(super) fn is_ours(name: &str) -> bool {
    let histogram = name
        .strip_prefix(HISTOGRAMS)
        .and_then(|name| name.strip_prefix('/')?.strip_suffix(".hlog"));
    let is_plain = |stem: &str| {
        stem.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    FILES.contains(&name) || histogram.is_some_and(is_plain)
}
