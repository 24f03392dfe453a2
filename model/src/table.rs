//! Measurements from elsewhere, as a CSV with a row for each.

use tokenswarm_common::sheet::Row;
use tokenswarm_common::text::one_line;
use tokenswarm_common::traffic::Gaps;

use crate::evidence::{Evidence, Observation};
use crate::outcome::{Extent, Figures};
use crate::traffic::{Intensity, Workload};

const MOST_STREAMS: f64 = 100_000.0;
/// No length, rate or time is larger.
const LARGEST: f64 = 1e8;
/// Most benchmarks send so many requests from each stream.
const ROUNDS: usize = 10;
/// Enough for a mean and a median.
const RATE_SESSIONS: usize = 600;
const LIFETIMES: f64 = 10.0;
const MOST_SESSIONS: usize = 5000;
const COLUMNS: &str = "It needs input_tokens, output_tokens, concurrency or \
 rate_per_s, and some of output_tokens_per_s, ttft_ms_mean, \
 ttft_ms_p50, tpot_ms_mean and tpot_ms_p50";

/// A closed loop, as most benchmarks run it.
pub(crate) fn rounds_of(streams: u32) -> Extent {
    Extent::Whole(
        (ROUNDS * streams as usize)
            .min(MOST_SESSIONS)
            .max(2 * streams as usize),
    )
}

/// An open loop with so many requests decoding, for long enough to fit it.
pub(crate) fn steady_state_with(decoding: f64) -> Extent {
    Extent::SteadyState(((LIFETIMES * decoding) as usize).clamp(RATE_SESSIONS, MOST_SESSIONS))
}

impl Evidence {
    /// The columns of a table that hold its numbers.
    pub const COLUMNS: &[&str] = &[
        "input_tokens",
        "output_tokens",
        "concurrency",
        "rate_per_s",
        "output_tokens_per_s",
        "ttft_ms_mean",
        "ttft_ms_p50",
        "ttft_ms_p99",
        "tpot_ms_mean",
        "tpot_ms_p50",
    ];

    /// Of one deployment. An error names the line and the cause.
    pub fn of_table(rows: &[Row]) -> Result<Self, String> {
        let deployment = |row: &Row| row.field("deployment").map(|field| field.text.clone());
        let of_row = |row: &Row| {
            let found = if deployment(row) == deployment(&rows[0]) {
                observation(row)
            } else {
                Err("it is of another deployment than the rows above. Keep the rows of one".into())
            };
            found.map_err(|cause| format!("line {}: {cause}", row.line))
        };
        Ok(Self {
            replicas: 1,
            is_table: true,
            observations: rows.iter().map(of_row).collect::<Result<_, _>>()?,
            ..Self::default()
        })
    }
}

fn number(row: &Row, name: &str) -> Result<Option<f64>, String> {
    let Some(field) = row.field(name) else {
        return Ok(None);
    };
    match field.number {
        Some(number) if number > 0.0 && number < LARGEST => Ok(Some(number)),
        _ => Err(format!(
            "{name} is \"{}\", and must be a plain number above 0",
            one_line(&field.text, 40)
        )),
    }
}

fn observation(row: &Row) -> Result<Observation, String> {
    let needed = |name| {
        number(row, name)?
            .filter(|tokens| *tokens >= 1.0)
            .ok_or(format!("it has no {name}. {COLUMNS}"))
    };
    let workload = Workload::one_size(needed("input_tokens")?, needed("output_tokens")?);
    let mut seen = Figures {
        throughput: number(row, "output_tokens_per_s")?,
        ttft_mean: number(row, "ttft_ms_mean")?,
        ttft_p50: number(row, "ttft_ms_p50")?,
        ttft_p99: number(row, "ttft_ms_p99")?,
        tpot_mean: number(row, "tpot_ms_mean")?,
        tpot_p50: number(row, "tpot_ms_p50")?,
        cached_share: None,
    };
    let tpot_ms = seen
        .tpot_mean
        .or(seen.tpot_p50)
        .ok_or(format!("it has no TPOT. {COLUMNS}"))?;
    let (load, extent) = match (number(row, "concurrency")?, number(row, "rate_per_s")?) {
        (Some(streams), None) if (1.0..=MOST_STREAMS).contains(&streams) => (
            Intensity::Streams(streams as u32),
            rounds_of(streams as u32),
        ),
        (None, Some(rate)) => {
            // It follows the rate, and so tells nothing.
            seen.throughput = None;
            (
                Intensity::Rate(rate, Gaps::Constant),
                steady_state_with(rate * tpot_ms * workload.output_tokens() / 1000.0),
            )
        }
        _ => {
            return Err(format!(
                "give it either a concurrency, up to {MOST_STREAMS}, or a rate_per_s"
            ));
        }
    };
    Ok(Observation {
        workload,
        load,
        extent,
        seen,
        replayed: None,
    })
}
