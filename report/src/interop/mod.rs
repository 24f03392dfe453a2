//! Other tools' formats.

mod bench_checks;
mod bench_export;
mod bench_import;
mod hdr_log;
mod vllm;

pub use bench_export::to_llm_inference_bench;
pub use bench_import::from_llm_inference_bench;
pub use hdr_log::hdr_log;
pub use vllm::to_vllm;
