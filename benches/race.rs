//! Each client in turn against the server that knows the truth. `rivals` beside the name adds the
//! two in Python, and a number runs only ours and the bare loop, at that many streams.

use crate::chart;
use crate::clients::Client;
use crate::dialect::Dialect;
use crate::entry::{entries, entries_in};
use crate::targets::{against, is_asked};

pub(crate) fn run() -> bool {
    use Client::{AiPerf, Bare, GuideLlm, OverTls, Tokenswarm, Vllm};
    println!(
        "| Client | Streams | TTFT p50 error | TTFT p99 error | Gap p99 error | CPU a chunk | \
         Memory | True TTFT p50, p99 | True gap p99 | True tok/s | Server busy | Verdicts \
         |\n|---|{}---|",
        "--:|".repeat(10)
    );
    if is_asked("brief") {
        let all = entries(&[Tokenswarm, OverTls, Bare], 32, 1);
        return std::fs::read_to_string(chart::draw(&all))
            .unwrap()
            .contains("tokenswarm");
    }
    if let Some(streams) = std::env::args().find_map(|word| word.parse().ok()) {
        return !entries(&[Tokenswarm, OverTls, Bare], streams, 3).is_empty();
    }
    let mut all = Vec::new();
    for (streams, clients) in [
        (128, &[Tokenswarm, OverTls, Bare, Vllm][..]),
        (1024, &[Tokenswarm, OverTls, Bare, Vllm]),
        (2048, &[Tokenswarm, Bare, Vllm]),
    ] {
        all.extend(entries(clients, streams, 3));
    }
    for streams in [32, 128].into_iter().filter(|_| is_asked("rivals")) {
        all.extend(entries(&[AiPerf, GuideLlm], streams, 1));
    }
    println!("\nThe chart is in {}", chart::draw(&all));

    let of = |client, streams| {
        all.iter()
            .find(|entry| entry.client == client && entry.streams == streams)
            .unwrap()
    };
    let ours = of(Tokenswarm, 1024);
    let tls = of(OverTls, 1024);
    let bare = of(Bare, 1024);
    let vllm = of(Vllm, 1024);
    let worst_ttft = |client| {
        [128, 1024]
            .into_iter()
            .flat_map(|streams| &of(client, streams).errors[..2])
            .copied()
            .fold(0.0, f64::max)
    };
    let judged = || all.iter().filter(|entry| entry.streams <= 1024);
    let slowest = judged().map(|entry| entry.stretch).fold(0.0, f64::max);
    let met = [
        against(
            "the server's gap up to 1,024 streams",
            slowest,
            1.05,
            "x 20 ms",
        ),
        against(
            "our runs among those that aren't valid",
            judged().map(|entry| entry.invalid as f64).sum(),
            0.0,
            "runs",
        ),
        against(
            "TTFT error at 128 and 1,024 streams, p50 and p99",
            worst_ttft(Tokenswarm),
            0.1,
            "ms",
        ),
        against("gap error at 1,024 streams", ours.errors[2], 0.1, "ms"),
        against("CPU a chunk", ours.micros / vllm.micros, 0.6, "x vllm-rs"),
        against(
            "CPU a chunk",
            ours.micros / bare.micros,
            1.1,
            "x the bare loop",
        ),
        against("memory", ours.mib / vllm.mib, 0.333, "x vllm-rs"),
        against("TTFT error over TLS", worst_ttft(OverTls), 0.1, "ms"),
        against("gap error over TLS", tls.errors[2], 0.1, "ms"),
        against("CPU over TLS", tls.micros / ours.micros, 1.25, "x plain"),
    ];
    !met.contains(&false)
}

/// Ours against the bare loop on the same bytes, at 1,024 streams.
pub(crate) fn dialects() -> bool {
    let runs = if is_asked("once") { 1 } else { 3 };
    let mut are_met = true;
    for dialect in Dialect::OTHERS {
        let both = entries_in(dialect, &[Client::Tokenswarm, Client::Bare], 1024, runs);
        are_met &= both[0].invalid == 0;
        are_met &= against(
            &format!("{dialect:?}: CPU a chunk"),
            both[0].micros / both[1].micros,
            1.2,
            "x the bare loop",
        );
        are_met &= against(
            "TTFT and gap error at p99",
            both[0].errors[1].max(both[0].errors[2]),
            0.1,
            "ms",
        );
    }
    are_met
}
