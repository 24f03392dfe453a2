//! Other tools' formats, and CSV.

mod aiperf;
mod bench_checks;
mod bench_export;
mod bench_import;
mod csv;
mod guidellm;
mod hdr_log;
mod import;
mod shape;
mod unchecked;
mod values;
mod vllm;
mod vllm_import;

pub use bench_export::to_llm_inference_bench;
pub use csv::{csv, csv_of_runs};
pub use hdr_log::hdr_log;
pub use import::import;
pub use vllm::to_vllm;
