//! tokenswarm alone at its edges, on one core: many streams, long prompts, long runs, and too
//! little CPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::clients::{Client, Heat};
use crate::dialect::Dialect;
use crate::targets::against;
use crate::usage::on_core;

fn heat(gap_ms: u64, flags: &str) -> Heat {
    let heat = Client::Tokenswarm.heat(Duration::from_millis(gap_ms), |address| {
        Client::Tokenswarm.ours(address, flags)
    });
    // A cell that gave up would be small and quick.
    assert_ne!(heat.status, "failed", "{flags}");
    heat
}

pub(crate) fn run() -> bool {
    let many = heat(500, "--contexts 128 --concurrency 10000 --duration 15");
    println!("10,000 streams of 2 tok/s: {}", many.status);
    let long = heat(
        20,
        "--contexts 251k --concurrency 128 --requests 256 --max-tokens 400",
    );
    println!("128 streams of private 251K prompts: {}", long.status);
    let growth = |flags: [&str; 2]| {
        let [short, long] = flags.map(|flags| {
            heat(
                20,
                &format!("--contexts 128 --cache cold --concurrency 512 --max-tokens 17 {flags}"),
            )
            .usage
            .peak_mib
        });
        long / short
    };
    let [one, five] = [1, 5].map(|repeats| {
        let began = Instant::now();
        heat(
            20,
            &format!("--contexts 8k --concurrency 128 --warmup 1 --duration 1 --repeat {repeats}"),
        );
        began.elapsed().as_secs_f64()
    });
    let met = [
        many.status == "valid" && long.status == "valid",
        against("their memory", many.usage.peak_mib, 256.0, "MiB"),
        against(
            "memory with the long prompts",
            long.usage.peak_mib,
            100.0,
            "MiB",
        ),
        against("their gap error", long.errors[2].abs(), 1.0, "ms"),
        against(
            "memory at ten times the duration",
            growth(["--duration 5", "--duration 50"]),
            1.1,
            "x",
        ),
        against(
            "memory at ten times the requests",
            growth(["--requests 5120", "--requests 51200"]),
            1.1,
            "x",
        ),
        against(
            "a cell's time outside its window and warm-up",
            (five - one) / 4.0 - 2.0,
            2.0,
            "s",
        ),
        [1, 3, 9].map(starved) == [true; 3],
    ];
    !met.contains(&false)
}

/// 2,048 streams beside threads that spin on the same core. A cell that isn't marked must be within
/// `client_lag`'s tolerance: its median right, and no percentile off by a gap. A quarter of a core
/// is always too little.
fn starved(spinners: usize) -> bool {
    let is_over = AtomicBool::new(false);
    let heat = std::thread::scope(|scope| {
        (0..spinners).for_each(|_| {
            drop(on_core(1, || {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        std::hint::spin_loop()
                    }
                })
            }))
        });
        (
            std::panic::catch_unwind(|| Client::Tokenswarm.race(2048, Dialect::Vllm)),
            is_over.store(true, Ordering::Relaxed),
        )
            .0
    })
    .unwrap();
    let [p50, p99, gap] = heat.errors;
    println!(
        "2,048 streams on 1/{} of a core: {}; TTFT error {p50:.2} ms at p50 and {p99:.2} at p99, \
         gap error {gap:.2} at p99",
        spinners + 1,
        heat.status
    );
    heat.status == "client_limited"
        || spinners < 3 && p50.abs() <= 0.1 && p99.abs().max(gap.abs()) < 20.0
}
