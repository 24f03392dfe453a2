//! What has one sample gets its margin from repeats of its like, elsewhere in the run.

use tokenswarm_common::result::{Pass, Phase, Run};
use tokenswarm_stats::{Z_95, mean, pooled_deviation, students_t_95};

/// Each is the 95% margin of one sample. None if nothing in the run tells.
#[derive(Default)]
pub struct Repeats {
    /// Of a long prompt's prefill, as a share.
    pub(super) prefill: Option<f64>,
    /// Of a prompt's speed under speculation, as a share.
    pub(super) prompt: Option<f64>,
    /// Of the way to the server and back.
    pub(super) round_trip_ms: Option<f64>,
}

impl Repeats {
    pub fn of(run: &Run) -> Self {
        let passes = run.stability.iter().flat_map(|stability| &stability.passes);
        let of_passes = |spread: fn(&Pass) -> f64| {
            Some(Z_95 * mean(passes.clone().map(|pass| spread(pass).powi(2)))?.sqrt())
        };
        let (round_trip_ms, freedom) =
            pooled_deviation(&[Vec::from_iter(passes.clone().map(|pass| pass.ttft_ms))]);
        Self {
            prefill: of_prefill_rows(run).or(of_passes(|pass| pass.step_spread)),
            prompt: of_passes(|pass| pass.prompt_spread),
            round_trip_ms: (freedom > 0.0).then_some(Z_95 * round_trip_ms),
        }
    }
}

/// From the slowest row that has several samples, since a quick one's jitter is mostly the network's.
fn of_prefill_rows(run: &Run) -> Option<f64> {
    let rows = run.cells.iter().filter(|cell| cell.phase == Phase::Prefill);
    let repeated = rows
        .filter_map(|row| row.ttft_ms.as_ref())
        .filter(|times| times.count > 2);
    let slowest = repeated.max_by(|a, b| a.max.unwrap_or(0.0).total_cmp(&b.max.unwrap_or(0.0)))?;
    let count = slowest.count as f64;
    Some(
        students_t_95(count - 1.0)? * slowest.stddev? / slowest.mean?
            * (count / (count - 1.0)).sqrt(),
    )
}
