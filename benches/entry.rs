//! One row of the race.

use crate::clients::{Client, Heat};
use crate::dialect::Dialect;
use crate::harness::median;

/// Medians over the runs of one client at one number of streams. Errors are without their sign.
pub(crate) struct Entry {
    pub(crate) client: Client,
    pub(crate) streams: u32,
    pub(crate) errors: [f64; 3],
    pub(crate) micros: f64,
    pub(crate) mib: f64,
    pub(crate) stretch: f64,
    pub(crate) invalid: usize,
}

/// The clients take turns, so that a spell of noise meets them all.
pub(crate) fn entries(clients: &[Client], streams: u32, runs: usize) -> Vec<Entry> {
    entries_in(Dialect::Vllm, clients, streams, runs)
}

pub(crate) fn entries_in(
    dialect: Dialect,
    clients: &[Client],
    streams: u32,
    runs: usize,
) -> Vec<Entry> {
    let heats: Vec<Vec<Heat>> = (0..runs)
        .map(|_| {
            clients
                .iter()
                .map(|client| client.race(streams, dialect))
                .collect()
        })
        .collect();
    let entry = |(place, client): (usize, &Client)| {
        let middle =
            |figure: &dyn Fn(&Heat) -> f64| median(heats.iter().map(|heats| figure(&heats[place])));
        let errors = std::array::from_fn(|which| middle(&|heat| heat.errors[which].abs()));
        let truth = [0, 1, 2].map(|which| middle(&|heat| heat.truth[which]));
        let micros = middle(&|heat| heat.micros_a_chunk);
        let mib = middle(&|heat| heat.usage.peak_mib);
        let stretch = middle(&|heat| heat.stretch);
        let statuses: Vec<_> = heats
            .iter()
            .map(|heats| heats[place].status.as_str())
            .filter(|status| *status != "-")
            .collect();
        println!(
            "| {} | {streams} | {} | {micros:.1} µs | {mib:.0} MiB | {:.1}, {:.1} ms | {:.1} ms | \
             {:.1} | {:.0}% | {} |",
            client.name(),
            errors
                .map(|error: f64| if error.is_nan() {
                    "-".into()
                } else {
                    format!("{error:.2} ms")
                })
                .join(" | "),
            truth[0],
            truth[1],
            truth[2],
            50.0 / stretch,
            middle(&|heat| heat.server_busy) * 100.0,
            statuses.join(", "),
        );
        let invalid = statuses.iter().filter(|status| **status != "valid").count();
        Entry {
            client: *client,
            streams,
            errors,
            micros,
            mib,
            stretch,
            invalid,
        }
    };
    clients.iter().enumerate().map(entry).collect()
}
