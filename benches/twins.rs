//! The fault soak's searches, of a mix and of a data set. Each is run under blows, and held against
//! its undisturbed twin.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Finished, Run, Sim, agent, file, free_address};
use crate::targets::against;
use crate::usage::resident_mib;

/// It runs 16 requests at once, and each takes half a second.
const SERVER: &str = "--step-ms 25 --step-ms-per-k 0 --running-limit 16";
const PROBES: &str = "--search --max-tokens 20 --slo ttft.p90<200ms --warmup 2 --duration 3";
const DISTURBED_RUNS: usize = 2;
/// A search narrows its bracket to 5%, and steps down by as much when a confirmation fails.
const TOLERANCE: f64 = 0.1;

pub(crate) fn run() -> bool {
    let folder = TempDir::new().unwrap();
    let rows: String = (0..500)
        .map(|row| format!("{row:03} {}\n", "word ".repeat(60)))
        .collect();
    let sources = [
        r#"--workload {"prompt":64,"output":20}"#.into(),
        format!("--dataset {}", file(&folder, "rows.txt", rows)),
    ];
    let mut rng = fastrand::Rng::with_seed(5);
    let mut silent = 0;
    for source in &sources {
        for loads in ["--concurrency 4,64", "--rate 8,64 --arrival constant"] {
            let flags = format!("{PROBES} {source} {loads}");
            let twins = answer(&search(&flags, None)).expect("an undisturbed search has an answer");
            for _ in 0..DISTURBED_RUNS {
                let run = search(&flags, Some(&mut rng));
                let reruns = run.stderr.matches("runs again").count();
                println!(
                    "{source} {loads}: {:?} for {twins}, {reruns} reruns, exit code {}",
                    answer(&run),
                    run.code
                );
                let is_same =
                    answer(&run).is_some_and(|answer| (answer / twins - 1.0).abs() <= TOLERANCE);
                if !is_same && !says_so(&run) {
                    println!("{}", run.stderr);
                    silent += 1;
                }
            }
        }
    }
    against(
        "searches with another answer that don't say so",
        silent.into(),
        0.0,
        "searches",
    )
}

fn answer(run: &Finished) -> Option<f64> {
    let search = &run.result["search"];
    search["best_rate_per_s"]
        .as_f64()
        .or(search["best_concurrency"].as_f64())
}

fn says_so(run: &Finished) -> bool {
    let search: &Value = &run.result["search"];
    matches!(run.code, 1 | 3)
        || search["outcome"] == "fleet_limited"
        || search["summary"].to_string().contains("That probe was run")
}

/// With `blows`, an agent is killed or frozen, or the server restarts or freezes, every 10 to 25 s.
fn search(flags: &str, blows: Option<&mut fastrand::Rng>) -> Finished {
    let address = free_address();
    let mut server = Sim::at(&address, SERVER);
    let (run, mut agents) = Run::with_agents(&format!("--url {address} {flags}"), 2);
    let Some(rng) = blows else {
        return run.finish();
    };
    run.process.await_line("[probe 1]");
    std::thread::sleep(Duration::from_millis(rng.u64(..5000)));
    while resident_mib(&run.process).is_some() {
        let victim = rng.usize(..agents.len());
        match rng.u8(..4) {
            0 => agents[victim] = agent(&run.address(), ""),
            1 => {
                drop(server);
                server = Sim::at(&address, SERVER);
            }
            kind => {
                let frozen = if kind == 2 {
                    &agents[victim]
                } else {
                    &server.process
                };
                frozen.signal(Signal::SIGSTOP);
                std::thread::sleep(Duration::from_millis(rng.u64(1000..3000)));
                frozen.signal(Signal::SIGCONT);
            }
        }
        std::thread::sleep(Duration::from_millis(rng.u64(10_000..25_000)));
    }
    run.finish()
}
