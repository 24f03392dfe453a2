//! An hour's matrix while agents are killed or frozen, and the server comes back with other faults,
//! all at random.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Run, Sim, agent, free_address, median, number, rows};
use crate::targets::{against, is_asked};
use crate::usage::resident_mib;

const SERVER: &str = "--step-ms 20 --step-ms-per-k 0";
const CELLS: &str = "--no-prefill --contexts 256,1k --concurrency 6,8,12,24 --requests 24 \
                     --max-tokens 100 --timeout 3 --idle-wait 3";
const CELLS_A_REPEAT: usize = 8;
const TOKENS_A_CELL: f64 = 2400.0;
const FAULTS: &str = "cut refuse quota broken hang silent error-midstream short-output \
                      short-prompts miscount buffer no-cache keep-generating close-connections \
                      drop-reused odd-framing";

pub(crate) fn run() -> bool {
    let repeats = if is_asked("brief") { 1 } else { 100 };
    let mut rng = fastrand::Rng::with_seed(9);
    let address = free_address();
    let began = Instant::now();
    let faults = Vec::from_iter(FAULTS.split_whitespace());
    let mut server = Sim::at(&address, SERVER);
    // The first agent is never harmed, so that its memory tells of the whole run.
    let (run, mut agents) =
        Run::with_agents(&format!("--url {address} {CELLS} --repeat {repeats}"), 4);
    let mut blows = BTreeMap::<_, u32>::new();
    let mut memory = Vec::new();
    while let Some(coordinator) = resident_mib(&run.process) {
        memory.extend(resident_mib(&agents[0]).map(|agent| (coordinator, agent)));
        std::thread::sleep(Duration::from_millis(rng.u64(2000..20_000)));
        let victim = rng.usize(1..agents.len());
        let blow = match rng.u8(..6) {
            0 | 1 => {
                agents[victim] = agent(&run.address(), "");
                "agents killed"
            }
            2 => {
                agents[victim].signal(Signal::SIGSTOP);
                std::thread::sleep(Duration::from_millis(rng.u64(500..7000)));
                agents[victim].signal(Signal::SIGCONT);
                "agents frozen"
            }
            3 => {
                drop(server);
                let faulty = Sim::at(
                    &address,
                    &format!("{SERVER} --fault {}", faults[rng.usize(..faults.len())]),
                );
                std::thread::sleep(Duration::from_millis(rng.u64(5000..25_000)));
                drop(faulty);
                server = Sim::at(&address, SERVER);
                "spells of a faulty server"
            }
            _ => continue,
        };
        *blows.entry(blow).or_default() += 1;
    }

    let run = run.finish();
    let mut statuses = BTreeMap::<_, u32>::new();
    run.cells().iter().for_each(|cell| {
        *statuses
            .entry(cell["status"].as_str().unwrap())
            .or_default() += 1
    });
    let void: usize = run
        .cells()
        .iter()
        .map(|cell| rows(&cell["void_attempts"]).len())
        .sum();
    println!(
        "{:.0} minutes, {blows:?}",
        began.elapsed().as_secs_f64() / 60.0
    );
    println!(
        "exit code {}, cells {statuses:?}, {void} void attempts",
        run.code
    );
    let strays = run
        .cells()
        .iter()
        .filter(|cell| !is_accounted_for(cell))
        .inspect(|cell| println!("{cell}"))
        .count();
    let is_whole = run.result["complete"] == true && run.cells().len() == repeats * CELLS_A_REPEAT;
    assert!(is_whole, "{}", run.stderr);
    assert_eq!(agents[0].wait(), 0, "{}", agents[0].stderr());
    assert!(is_asked("brief") || statuses["valid"] as usize > run.cells().len() / 2);

    let tenth = |nth: usize, process: fn(&(f64, f64)) -> f64| {
        median(
            memory
                .iter()
                .skip(memory.len() * nth / 10)
                .take(memory.len().div_ceil(10))
                .map(process),
        )
    };
    let coordinator = [1, 5, 9].map(|nth| tenth(nth, |mib| mib.0));
    let agent = [1, 5, 9].map(|nth| tenth(nth, |mib| mib.1));
    println!(
        "MiB early, halfway and late: the coordinator {coordinator:.1?}, an agent {agent:.1?}"
    );
    let kib_a_cell = (coordinator[2] - coordinator[0]) * 1024.0 / (0.8 * run.cells().len() as f64);
    let saved_kib = run.result.to_string().len() as f64 / 1024.0 / run.cells().len() as f64;
    println!(
        "the coordinator grew by {kib_a_cell:.1} KiB a cell, and a cell of its result is \
         {saved_kib:.1} KiB of JSON"
    );
    against("cells not accounted for", strays as f64, 0.0, "cells")
        & (is_asked("brief")
            || against("the agent's memory", agent[2] / agent[0], 1.1, "x")
                & against(
                    "the coordinator's growth over its result's",
                    kib_a_cell / saved_kib,
                    2.0,
                    "x",
                ))
}

/// It ended once, and either has exactly the tokens asked for or says what went wrong.
fn is_accounted_for(cell: &Value) -> bool {
    let has_reason = rows(&cell["checks"])
        .iter()
        .any(|check| check["outcome"] == "fail");
    let void = rows(&cell["void_attempts"]).len() as f64;
    number(&cell["attempts"]) == void + 1.0
        && match cell["status"].as_str().unwrap() {
            "valid" => {
                number(&cell["output_tokens"]) == TOKENS_A_CELL
                    && cell["requests"]["completed"] == 24
            }
            "saturated" | "suspect" | "client_limited" | "failed" => has_reason,
            _ => false,
        }
}
