//! `cargo bench` runs every benchmark, and `cargo bench --bench client -- NAME` one. They need Linux and two cores.

#![allow(clippy::unwrap_used, reason = "a benchmark may panic")]

mod accuracy;
mod fleet;
#[path = "../tests/harness/mod.rs"]
#[allow(unused, reason = "the tests use the rest")]
mod harness;
mod usage;

use std::process::ExitCode;

/// Prints a figure beside its target, and says whether it is met.
fn against(what: &str, found: f64, most: f64, unit: &str) -> bool {
    println!("{what}: {found:.3} {unit} (target: under {most}){}", if found < most { "" } else { " MISSED" });
    found < most
}

fn main() -> ExitCode {
    let asked: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let all = [("accuracy", accuracy::run as fn() -> bool), ("fleet", fleet::run)];
    let chosen = all.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|word| word == name));
    let missed = chosen.inspect(|(name, _)| println!("\n# {name}")).filter(|(_, run)| !run()).count();
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
