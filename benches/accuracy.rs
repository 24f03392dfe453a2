//! The client's own error and cost: 1,024 streams of 50 tok/s, the simulator on one core and the
//! client on another.
//!
//! The truth is the simulator's record of the same requests: from the kernel's stamp on a request's
//! first byte to just before the write of its first token. An error is our percentile less the
//! truth's.

use crate::harness::{Run, Sim, median, number, with_every_number};
use crate::targets::against;
use crate::usage::{on_core, watch};

const SERVER: &str = "--step-ms 20 --step-ms-per-k 0 --latency-ms 40 --prefill-ms-per-token 0 \
                      --prefill-ms-per-token-squared 0 --prefill-chunk 1000000 --running-limit \
                      1024 --kv-capacity 9000000";
const CELL: &str =
    "--no-prefill --contexts 128 --concurrency 1024 --requests 4096 --max-tokens 200";
const RUNS: usize = 5;

pub(crate) fn run() -> bool {
    println!(
        "status          tok/s a stream  true p50  true p99  error mean  error p50  error p99 \
         (ms)  µs CPU a chunk  MiB"
    );
    let runs: Vec<_> = (0..RUNS).map(|_| once()).collect();
    let is_exact = against(
        "TTFT error at p99, median of the runs",
        median(runs.iter().map(|run| run.0.abs())),
        0.5,
        "ms",
    );
    against(
        "peak memory, worst run",
        runs.iter().map(|run| run.1).fold(0.0, f64::max),
        100.0,
        "MiB",
    ) && is_exact
}

fn once() -> (f64, f64) {
    let sim = on_core(0, || Sim::at("127.0.0.1:0", SERVER));
    let run = on_core(1, || Run::start(&format!("--url {} {CELL}", sim.url)));
    let usage = watch(&run.process);
    let run = run.finish();
    let cell = with_every_number(run.cell());

    let mut truth: Vec<f64> = sim
        .load()
        .iter()
        .map(|request| number(&request["first_token_ms"]))
        .collect();
    truth.sort_by(f64::total_cmp);
    assert_eq!(cell["ttft_ms"]["count"], truth.len());
    let at = |share: f64| truth[(truth.len() as f64 * share).ceil() as usize - 1];
    let error = |name: &str, truth: f64| number(&cell["ttft_ms"][name]) - truth;
    println!(
        "{:<15} {:>14.1} {:>9.1} {:>9.1} {:>11.3} {:>10.3} {:>15.3} {:>15.2} {:>4.0}",
        cell["status"].as_str().unwrap(),
        number(&cell["request_tokens_per_s"]),
        at(0.5),
        at(0.99),
        error("mean", truth.iter().sum::<f64>() / truth.len() as f64),
        error("p50", at(0.5)),
        error("p99", at(0.99)),
        usage.cpu_s * 1e6 / number(&cell["output_tokens"]),
        usage.peak_mib,
    );
    (error("p99", at(0.99)), usage.peak_mib)
}
