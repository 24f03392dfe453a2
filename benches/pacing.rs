//! How late an open loop's sends are at 2,000 requests a second, beside a loop that only waits on
//! the same core.

use std::time::{Duration, Instant};

use crate::harness::{Run, median, number};
use crate::targets::against;
use crate::truth::Truth;
use crate::usage::on_core;

const RATE: f64 = 2000.0;
const COUNT: usize = 20_000;

pub(crate) fn run() -> bool {
    println!("rate a second  bare p50  bare p99  sends p50  sends p99 (ms)");
    let runs: Vec<_> = (0..3).map(|_| (on_core(1, bare), sends())).collect();
    for (bare, (rate, sends)) in &runs {
        println!(
            "{rate:>13.2} {:>9.3} {:>9.3} {:>10.3} {:>10.3}",
            bare[0], bare[1], sends[0], sends[1]
        );
    }
    let later = |which: usize| {
        median(
            runs.iter()
                .map(|(bare, (_, sends))| sends[which] - bare[which]),
        )
    };
    let off = runs
        .iter()
        .map(|(_, (rate, _))| (rate / RATE - 1.0).abs() * 100.0)
        .fold(0.0, f64::max);
    [
        against("the rate is off by", off, 1.0, "%"),
        against("later at p50", later(0), 0.1, "ms"),
        against("later at p99", later(1), 1.0, "ms"),
    ] == [true; 3]
}

fn percentiles(mut seconds: Vec<f64>) -> [f64; 2] {
    seconds.sort_by(f64::total_cmp);
    [COUNT / 2, COUNT * 99 / 100].map(|rank| seconds[rank] * 1000.0)
}

fn bare() -> [f64; 2] {
    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty()).unwrap();
    let start = Instant::now();
    let wait = |index| {
        let due = start + Duration::from_secs_f64(index as f64 / RATE);
        if let Some(left) = due
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero())
        {
            timer
                .set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())
                .and_then(|()| timer.wait())
                .unwrap();
        }
        due.elapsed().as_secs_f64()
    };
    percentiles((0..COUNT).map(wait).collect())
}

/// By the server's stamps. It can't know the start, so the most punctual arrival is as late as our
/// most punctual send.
fn sends() -> (f64, [f64; 2]) {
    let server = Truth::start(Duration::from_millis(20), None);
    let flags = format!(
        "--url {} --contexts 128 --max-tokens 2 --rate {RATE} --arrival constant --requests \
         {COUNT}",
        server.address
    );
    let run = on_core(1, || Run::start(&flags));
    let run = on_core(0, || run.finish());
    let mut arrivals = server.stop().arrivals;
    arrivals.sort_by(f64::total_cmp);
    let arrivals = &arrivals[arrivals.len() - COUNT..];
    let behind: Vec<_> = (0..)
        .zip(arrivals)
        .map(|(index, at)| at - f64::from(index) / RATE)
        .collect();
    let start = behind.iter().copied().fold(f64::MAX, f64::min)
        - number(&run.cell()["send_lag_ms"]["min"]) / 1000.0;
    (
        (COUNT - 1) as f64 / (arrivals[COUNT - 1] - arrivals[0]),
        percentiles(behind.iter().map(|at| at - start).collect()),
    )
}
