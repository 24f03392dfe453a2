//! What a large fleet costs its coordinator, and what an agent sends it.

use std::time::Instant;

use crate::harness::{Relay, Run, Sim, agent, number, rows, sum};
use crate::targets::against;
use crate::usage::watch;

const SERVER: &str = "--step-ms-per-k 0 --prefill-ms-per-token 0 --prefill-chunk 1000000 \
                      --running-limit 2000 --kv-capacity 9000000";

pub(crate) fn run() -> bool {
    let is_cheap = many_agents();
    [10, 100, 1000].into_iter().for_each(traffic);
    is_cheap
}

/// 200 agent processes with 2,000 streams of 2 tok/s for a minute. The coordinator is watched from
/// start to end.
fn many_agents() -> bool {
    let sim = Sim::at("127.0.0.1:0", &format!("--step-ms 500 {SERVER}"));
    let began = Instant::now();
    let cell = "--no-prefill --contexts 128 --concurrency 2000 --requests 2000 --max-tokens 120";
    let run = Run::start(&format!(
        "--url {} {cell} --listen 127.0.0.1:0 --expect-agents 200",
        sim.url
    ));
    let _agents: Vec<_> = (0..200).map(|_| agent(&run.address(), "")).collect();
    let usage = watch(&run.process);
    let elapsed = began.elapsed().as_secs_f64();
    let run = run.finish();
    let cell = run.cell();
    let sent = sum(&sim.load(), "sent_tokens");
    println!(
        "{} agents, {} at once on the server, {}: {} tokens of the server's {sent}; aligned \
         within {:.1} ms",
        rows(&cell["agents"]).len(),
        sim.record()["most_open"],
        cell["status"],
        cell["output_tokens"],
        number(&cell["alignment_ms"]),
    );
    let is_light = against(
        "coordinator's CPU",
        usage.cpu_s / elapsed * 100.0,
        5.0,
        "% of a core",
    );
    against("coordinator's peak memory", usage.peak_mib, 100.0, "MiB")
        && is_light
        && number(&cell["output_tokens"]) == sent
}

/// Bytes on one agent's link over a whole run, for each second of its load, at 50 tok/s a stream.
fn traffic(streams: u32) {
    let sim = Sim::at("127.0.0.1:0", &format!("--step-ms 20 {SERVER}"));
    let cell = format!(
        "--no-prefill --contexts 128 --concurrency {streams} --max-tokens 200 --warmup 0 \
         --duration 20"
    );
    let run = Run::start(&format!("--url {} {cell} --listen 127.0.0.1:0", sim.url));
    let relay = Relay::to(&run.address());
    let _agent = agent(&relay.address, "");
    let speed = number(&run.finish().cell()["output_tokens_per_s"]);
    let [sent, received] = relay.traffic().map(|bytes| bytes / 20);
    println!(
        "one agent with {streams} streams, {speed:.0} tok/s: sends {sent} and receives {received} \
         bytes a second"
    );
}
