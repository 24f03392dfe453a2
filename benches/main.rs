//! `cargo bench` runs every benchmark but the soak, and `cargo bench --bench client -- NAME` one. They need Linux and
//! two cores.
//!
//! With `brief` beside `race` or `soak`, it runs once and small, to show that it still works, and no target is held against it.
#![allow(clippy::unwrap_used, reason = "a benchmark may panic")]

mod accuracy;
mod bare;
mod chart;
mod clients;
mod files;
mod fleet;
#[path = "../tests/harness/mod.rs"]
#[allow(unused, reason = "the tests use the rest")]
mod harness;
mod limits;
mod pacing;
mod race;
mod soak;
mod truth;
mod usage;

use std::process::ExitCode;

/// Prints a figure beside its target, and says whether it is met.
fn against(what: &str, found: f64, most: f64, unit: &str) -> bool {
    println!(
        "{what}: {found:.3} {unit} (target: at most {most}){}",
        if found <= most { "" } else { " MISSED" }
    );
    found <= most
}

fn is_asked(word: &str) -> bool {
    std::env::args().any(|other| other == word)
}

fn main() -> ExitCode {
    if let [_, mode, address, streams] = &std::env::args().collect::<Vec<_>>()[..]
        && mode == "bare"
    {
        bare::run(address, streams.parse().unwrap());
        return ExitCode::SUCCESS;
    }
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    nix::sys::resource::getrlimit(files)
        .and_then(|(_, most)| nix::sys::resource::setrlimit(files, most, most))
        .unwrap();
    let all = [
        ("race", race::run as fn() -> bool),
        ("limits", limits::run),
        ("accuracy", accuracy::run),
        ("pacing", pacing::run),
        ("fleet", fleet::run),
        ("files", files::run),
        ("soak", soak::run),
    ];
    let names_none = !all.iter().any(|(name, _)| is_asked(name));
    let chosen = all
        .into_iter()
        .filter(|(name, _)| is_asked(name) || names_none && *name != "soak");
    let missed = chosen
        .inspect(|(name, _)| println!("\n# {name}"))
        .filter(|(_, run)| !run())
        .count();
    if missed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
