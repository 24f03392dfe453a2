//! The margin of the speed at which a cell's streams decoded. It is all that streams which run side
//! by side can tell of their noise, since they share their steps.

use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Regime, Sampling, Slice};
use tokenswarm_stats::{Z_95, long_run_margin, ratio_margin, ratio_residuals, students_t_95};

use super::repeats::Repeats;

/// Fewer speculating streams than this tell less of their prompts' spread than the reference load.
const FEW_PROMPTS: u64 = 4;

/// As a share. None if the window can't tell.
pub(super) fn margin(cell: &Cell, sampling: &Sampling, repeats: &Repeats) -> Option<f64> {
    let of_steps = sampling.forecast.or_else(|| of_steps(cell, sampling))?;
    let of_prompts = match sampling.speculated_prompts {
        Some(prompts) => of_prompts(cell, prompts, repeats)?,
        None => 0.0,
    };
    Some(of_steps.hypot(of_prompts))
}

/// Of the speed in any one second of a warm cell, as a standard deviation.
pub fn second_deviation(cell: &Cell) -> Option<f64> {
    let sampling = cell
        .sampling
        .as_ref()
        .filter(|sampling| sampling.regime == Regime::WarmStreams)?;
    Some(of_steps(cell, sampling)? / Z_95 * cell.measured_s?.sqrt())
}

fn of_steps(cell: &Cell, sampling: &Sampling) -> Option<f64> {
    let decoding = |slice: &Slice| Some((slice.times(Metric::ChunkGap)?.sum as f64, slice.tokens));
    let (slices, times): (Vec<_>, Vec<_>) = sampling
        .slices
        .iter()
        .filter_map(|slice| Some((slice, decoding(slice)?)))
        .unzip();
    if sampling.regime != Regime::WarmStreams {
        return ratio_margin(&times);
    }

    // Each token takes longer as its context grows. That is the same in every run, and no noise.
    let places = |slice: &Slice| {
        let [from, to] = slice.span.map(|tokens| {
            sum_of_places(tokens / f64::from(cell.streams()), cell.max_tokens.into())
        });
        (to - from, slice.tokens)
    };
    let growth = ratio_residuals(&Vec::from_iter(slices.into_iter().map(places)));
    let mut residuals = ratio_residuals(&times);
    let product = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let slope = (product(&growth, &residuals) / product(&growth, &growth)).max(0.0);
    if slope.is_finite() && residuals.len() > 2 {
        for (residual, growth) in residuals.iter_mut().zip(growth) {
            *residual -= slope * growth;
        }
    }
    let [time, tokens] = times.iter().fold([0.0; 2], |[time, tokens], slice| {
        [time + slice.0, tokens + slice.1]
    });
    Some(long_run_margin(&residuals)? * tokens / time).filter(|margin| margin.is_finite())
}

/// Of a stream's first so many tokens, each in its own reply.
pub fn sum_of_places(tokens: f64, reply_tokens: f64) -> f64 {
    ((tokens / reply_tokens).floor() * reply_tokens.powi(2) + (tokens % reply_tokens).powi(2)) / 2.0
}

/// A warm stream has one prompt however long it runs, so the streams are the units.
fn of_prompts(cell: &Cell, prompts: u64, repeats: &Repeats) -> Option<f64> {
    let count = prompts as f64;
    let of_streams = || {
        let tpot = cell.tpot_ms.as_ref()?;
        Some(students_t_95(count - 1.0)? * tpot.stddev? / tpot.mean? / (count - 1.0).sqrt())
    };
    let of_reference = repeats.prompt.filter(|_| prompts < FEW_PROMPTS);
    of_reference
        .map(|margin| margin / count.sqrt())
        .or_else(of_streams)
}
