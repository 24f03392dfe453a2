//! Corrects a warm cell that `--precision` ended early to its whole window.

use tokenswarm_common::result::{Adjusted, Cell, Statistic, Summary, Topic};

use super::evidence::Evidence;
use crate::execute::Forecast;
use crate::plan::{End, Regime};

pub(super) fn apply(cell: &mut Cell, evidence: &Evidence) {
    let End::After(timed) = evidence.plan.end else {
        return;
    };
    let (Some(forecast), Some(raw)) = (evidence.measured.forecast, cell.output_tokens_per_s) else {
        if evidence.measured.was_precise_early && evidence.regime == Regime::WarmStreams {
            cell.notes.add(
                Topic::Uncorrected,
                "The window ended early, and its last second was disturbed. So it isn't \
                 corrected for the growth of contexts, and may read a few percent high.",
            );
        }
        return;
    };
    cell.adjusted = Some(Adjusted {
        window_s: timed.duration.as_secs_f64(),
        output_tokens_per_s: Some(raw),
        request_tokens_per_s: cell.request_tokens_per_s,
        requests_per_s: cell.requests_per_s,
        tpot_ms: cell.tpot_ms.clone(),
        chunk_gap_ms: cell.chunk_gap_ms.clone(),
    });

    let window = evidence.in_window();
    let tokens_a_unit = evidence.window_tokens() / (window.tokens + window.uncounted_chunks) as f64;
    let throughput = forecast.tokens_per_s * tokens_a_unit;
    cell.output_tokens_per_s = Some(throughput);
    cell.requests_per_s = cell.requests_per_s.map(|rate| rate * throughput / raw);
    if let Some(gpu) = &mut cell.gpu {
        gpu.joules_per_output_token = gpu
            .joules_per_output_token
            .map(|joules| joules * raw / throughput);
    }
    cell.request_tokens_per_s = cell
        .request_tokens_per_s
        .map(|speed| speed / forecast.slowdown);
    for times in [&mut cell.tpot_ms, &mut cell.chunk_gap_ms]
        .into_iter()
        .flatten()
    {
        slow_down(times, forecast);
    }
}

fn slow_down(times: &mut Summary, forecast: Forecast) {
    for statistic in Statistic::ALL {
        if let Some(value) = times.get_mut(statistic) {
            *value *= forecast.slowdown;
        }
    }
}
