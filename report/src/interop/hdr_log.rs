//! HdrHistogram's interval log.

use tokenswarm_common::result::Cell;

const HEAD: &str = r#"#[Histogram log format version 1.3]
#Values are microseconds.
"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"
"#;

/// One log from those of several cells. Each tag begins with its cell's label.
pub fn hdr_log(cells: &[(&Cell, String)]) -> String {
    let mut merged = HEAD.to_owned();
    for (cell, log) in cells {
        let label = cell
            .label()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        for interval in log.lines().filter_map(|line| line.strip_prefix("Tag=")) {
            // A ledger's tags have a dot. They count requests, and are no times to plot.
            if interval
                .split(',')
                .next()
                .is_some_and(|tag| !tag.contains('.'))
            {
                merged += &format!("Tag={label}.{interval}\n");
            }
        }
    }
    merged
}
