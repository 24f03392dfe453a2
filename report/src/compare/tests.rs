//! The gate, on made-up results.

use tokenswarm_common::result::{Cell, Run, Status};
use tokenswarm_common::statistics::{batch_means, interval, mean};

use super::{Gate, Rules, compare};

/// 30 seconds around `speed`, with noise of 2% of which each second keeps `memory` from the one before.
fn measured(speed: f64, memory: f64, rng: &mut fastrand::Rng) -> Run {
    let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    let noise = std::iter::successors(Some(normal()), |before| {
        Some(memory * before + (1.0 - memory * memory).sqrt() * normal())
    });
    let seconds: Vec<f64> = noise.take(30).map(|noise| speed * (1.0 + 0.02 * noise)).collect();
    let speed = mean(seconds.iter().copied()).unwrap();
    let output_tokens_per_s_ci95 = interval(speed, &batch_means(&seconds).unwrap());
    let cell = Cell {
        context_tokens: 8192,
        status: Status::Valid,
        output_tokens_per_s: Some(speed),
        output_tokens_per_s_ci95,
        ..Cell::default()
    };
    Run { cells: vec![cell], ..Run::default() }
}

fn gate(base: &Run, new: &Run, rules: &str) -> Result<Gate, String> {
    Ok(compare(("a", base), ("b", new), Some(&Rules::parse(rules)?))?.gate.unwrap())
}

#[test]
fn under_correlated_noise_the_gate_spares_the_unchanged_and_catches_a_tenth() {
    let mut rng = fastrand::Rng::with_seed(7);
    for memory in [0.0, 0.8, 0.95] {
        let [unchanged, slower] = [1000.0, 900.0].map(|speed| {
            let mut fails = || {
                !gate(&measured(1000.0, memory, &mut rng), &measured(speed, memory, &mut rng), "throughput:-5%")
                    .unwrap()
                    .missed
                    .is_empty()
            };
            (0..1000).filter(|_| fails()).count()
        });
        println!("memory {memory}: {unchanged} of 1,000 unchanged pairs and {slower} slower ones fail");
        assert!(unchanged < 50 && slower > 950, "{memory}: {unchanged}, {slower}");
    }
}

#[test]
fn nothing_passes_in_silence() {
    let mut base = measured(1000.0, 0.0, &mut fastrand::Rng::with_seed(1));
    base.cells.push(Cell { context_tokens: 512, ..base.cells[0].clone() });
    let with =
        |status| Run { cells: vec![base.cells[0].clone(), Cell { status, ..base.cells[1].clone() }], ..base.clone() };
    assert_eq!(
        gate(&base, &with(Status::OverCapacity), "throughput:-5%").unwrap().missed,
        ["512 x 1: only the base result has it"]
    );
    assert_eq!(gate(&base, &with(Status::Suspect), "throughput:-5%").unwrap().untrusted.len(), 1);
    assert!(gate(&base, &base, "latency.p99:+5%").unwrap_err().contains("could never fail"));
    for rules in ["", "throughput", "throughput:+5%", "ttft.p99:-5%", "ttft.p42:5%", "speed:-5%", "throughput:-5"] {
        assert!(Rules::parse(rules).is_err(), "{rules}");
    }
}
