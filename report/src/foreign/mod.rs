//! Other tools' formats.

mod bench_export;
mod bench_import;
mod vllm;

pub use bench_export::to_llm_inference_bench;
pub use bench_import::from_llm_inference_bench;
use tokenswarm_common::result::Cell;
pub use vllm::to_vllm;

/// One HdrHistogram log from those of several cells. Each tag begins with its cell's label.
pub fn hdr_log(cells: &[(&Cell, String)]) -> String {
    let lines = cells.iter().flat_map(|(cell, log)| {
        let label = cell
            .label()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        log.lines()
            .filter_map(move |line| Some(format!("Tag={label}.{}\n", line.strip_prefix("Tag=")?)))
    });
    let head = "#[Histogram log format version 1.3]\n#Values are microseconds.\n\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n";
    [head.to_owned()].into_iter().chain(lines).collect()
}
