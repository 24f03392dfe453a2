//! From results and decisions to words and pictures. It decides nothing.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

// From the bottom up: each imports only those above it here.
mod document;

mod render;

mod pages;

mod interop;

pub use interop::{csv, csv_of_runs, hdr_log, import, to_llm_inference_bench, to_vllm};
pub use pages::compare::{
    Comparison, Entrant, History, LeftOut, Lineup, Ranking, refusal as refusal_to_compare,
};
pub use pages::live::{Health, LiveView};
pub use pages::plan::Plan;
pub use pages::prediction::Predictions;
pub use pages::run::{Stored, cell_summary, meta_keys, opening_summary, picture, report};
pub use render::Style;
pub use render::terminal::Screen;
