//! The time and memory that it takes to check, sort and plan a large trace whose rows are in no
//! order.

use std::io::Write;

use crate::harness::{Run, Sim, command};
use crate::targets::against;
use crate::usage::watch;

pub(crate) fn run() -> bool {
    let [small, large] = [500_000, 5_000_000].map(|rows| {
        let sim = Sim::start("");
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = std::io::BufWriter::new(&file);
        writeln!(text, "TIMESTAMP,ContextTokens,GeneratedTokens").unwrap();
        for _ in 0..rows {
            let [day, hour, minute, second, micros] =
                [1..8, 0..24, 0..60, 0..60, 0..1_000_000].map(|range| rng.u32(range));
            writeln!(
                text,
                "2024-05-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}+00:00,{},{}",
                rng.u32(50..4000),
                rng.u32(1..500)
            )
            .unwrap();
        }
        drop(text);
        let run = Run::of(command(&format!(
            "replay {} --url {} --dry-run",
            file.path().display(),
            sim.url
        )));
        let usage = watch(&run.process);
        run.finish().exits(0);
        println!(
            "{rows} rows: {:.1} s of CPU, {:.0} MiB",
            usage.cpu_s, usage.peak_mib
        );
        usage
    });
    against("memory", large.peak_mib, 100.0, "MiB")
        & against(
            "time for ten times the rows",
            large.cpu_s / small.cpu_s,
            12.0,
            "x",
        )
}
