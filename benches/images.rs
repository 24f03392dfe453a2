//! New images of a megapixel at 200 a second, from one core.

use crate::harness::{Run, Sim, number};
use crate::targets::against;
use crate::usage::{on_core, watch};

const RATE: f64 = 200.0;

pub(crate) fn run() -> bool {
    let [(short_mib, _), (long_mib, are_sent)] = [10, 60].map(send_for);
    against(
        "memory at six times the duration",
        long_mib / short_mib,
        1.1,
        "x",
    ) && are_sent
}

/// The peak memory, and whether the cell is trusted and kept its rate.
fn send_for(seconds: u32) -> (f64, bool) {
    let sim = on_core(0, || {
        Sim::at("127.0.0.1:0", "--image-ms 0 --prefill-ms-per-token 0")
    });
    let flags = format!(
        "--url {} --images 1 --image-size 1024x1024 --contexts 64 --max-tokens 2 --rate \
             {RATE} --arrival constant --warmup 1 --duration {seconds}",
        sim.url
    );
    let run = on_core(1, || Run::start(&flags));
    let usage = watch(&run.process);
    let run = run.finish();

    let cell = run.cell();
    let images = RATE * f64::from(seconds + 1);
    println!(
        "{seconds} s: {}, {:.1} a second, {:.2} ms of CPU an image, {:.0} MiB",
        cell["status"],
        number(&cell["requests_per_s"]),
        usage.cpu_s * 1000.0 / images,
        usage.peak_mib
    );
    let shortfall = 100.0 * (1.0 - number(&cell["requests_per_s"]) / RATE);
    (
        usage.peak_mib,
        against("the rate falls short by", shortfall, 1.0, "%") && run.code == 0,
    )
}
