//! A large recording of agents' sessions: the time to the first request, and 256 of them on one
//! core.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use crate::clients::Client;
use crate::harness::Run;
use crate::targets::against;
use crate::truth::{Truth, now};

const SESSIONS: u64 = 700;
const TURNS: u64 = 20;
/// Of 64 tokens. The contexts grow from 80K to 120K.
const FIRST_BLOCKS: u64 = 1250;
const BLOCKS_A_TURN: u64 = 33;
const GAP: Duration = Duration::from_millis(20);
/// The log is looked at this often, in seconds.
const LOOK_S: f64 = 0.05;

pub(crate) fn run() -> bool {
    let flags = format!(
        "--sessions {} --concurrency 256",
        write_recording().display()
    );
    let first_request_s = first_request_s(&flags);
    let heat = Client::Tokenswarm.heat(GAP, |address| {
        Client::Tokenswarm.ours(address, &format!("{flags} --warmup 5 --duration 20"))
    });
    println!(
        "256 sessions: {}, with {:.1} s of CPU",
        heat.status, heat.usage.cpu_s
    );
    let met = [
        heat.status == "valid",
        against("the first request", first_request_s, 5.0, "s"),
        against("memory", heat.usage.peak_mib, 300.0, "MiB"),
        against("gap error", heat.errors[2].abs(), 1.0, "ms"),
    ];
    !met.contains(&false)
}

/// It stays in `target`, for other tools to be tried on.
fn write_recording() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sessions");
    std::fs::create_dir_all(&folder).unwrap();
    for session in 0..SESSIONS {
        let request = |turn: u64| {
            let blocks = FIRST_BLOCKS + turn * BLOCKS_A_TURN;
            json!({
            "t": 8 * turn, "type": "n", "model": "race", "in": 64 * blocks,
            "out": 100 + (session + turn) % 200, "api_time": 5.0, "think_time": 3.0,
            "hash_ids": Vec::from_iter(1..=blocks),
            })
        };
        let recording = json!({
        "id": session.to_string(), "block_size": 64, "hash_id_scope": "local",
        "models": ["race"], "requests": Vec::from_iter((0..TURNS).map(request)),
        });
        let mut file =
            BufWriter::new(File::create(folder.join(format!("{session}.json"))).unwrap());
        write!(file, "{recording}").unwrap();
    }
    folder
}

/// From the program's start until the server has a session's prompt.
fn first_request_s(flags: &str) -> f64 {
    let server = Truth::start(GAP, None);
    let began = now();
    let run = Run::start(&format!(
        "--url {} {flags} --warmup 0 --duration 1",
        server.address
    ));
    run.process.await_line("[1/1]");
    let cell_began = now() - LOOK_S;
    run.finish();
    server
        .stop()
        .arrivals
        .into_iter()
        .find(|at| *at > cell_began)
        .unwrap()
        - began
}
