//! The time of a step that only decodes, as a sum of three parts. It is the matrix's diagnosis, and
//! where a prediction's fit begins.

use tokenswarm_common::result::TokenTime;
use tokenswarm_stats::least_squares;

/// Cells must differ by this factor to tell a part from the others.
const LEAST_SPREAD: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Fixed,
    Streams,
    Context,
}

use Part::{Context, Fixed, Streams};

impl Part {
    pub const ALL: [Self; 3] = [Fixed, Streams, Context];

    pub fn millis_in(self, fit: &TokenTime) -> Option<f64> {
        match self {
            Fixed => Some(fit.fixed_ms),
            Streams => fit.per_stream_ms,
            Context => fit.per_k_context_ms,
        }
    }
}

/// One cell, as one replica saw it.
pub struct Point {
    pub label: String,
    pub streams: f64,
    /// Of all its streams together, in the middle of the window.
    pub context_k: f64,
    pub millis: f64,
}

impl Point {
    /// What the part's time is multiplied by.
    pub fn term(&self, part: Part) -> f64 {
        match part {
            Fixed => 1.0,
            Streams => self.streams,
            Context => self.context_k,
        }
    }
}

fn varies(points: &[Point], value: fn(&Point) -> f64) -> bool {
    let Some(first) = points.first().map(value) else {
        return false;
    };
    points
        .iter()
        .map(value)
        .any(|value| value > LEAST_SPREAD * first || value * LEAST_SPREAD < first)
}

pub fn streams_vary(points: &[Point]) -> bool {
    varies(points, |point| point.streams)
}

pub fn contexts_vary(points: &[Point]) -> bool {
    varies(points, |point| point.context_k / point.streams)
}

/// The best fit, with no more parts than the cells tell apart.
pub fn fit(points: &[Point]) -> Option<TokenTime> {
    let choices: &[&[Part]] = match (streams_vary(points), contexts_vary(points)) {
        (true, true) => &[&Part::ALL, &[Fixed, Streams], &[Fixed, Context], &[Fixed]],
        (true, false) => &[&[Fixed, Streams], &[Fixed]],
        (false, true) => &[&[Fixed, Context], &[Fixed]],
        (false, false) => &[],
    };
    choices
        .iter()
        .filter_map(|parts| fit_parts(points, parts))
        .min_by(|a, b| a.worst_error.total_cmp(&b.worst_error))
}

/// Minimizes the relative error. None if a part would be negative, or no cell is left to test the
/// fit.
fn fit_parts(points: &[Point], parts: &[Part]) -> Option<TokenTime> {
    let relative_terms = |point: &Point| -> Vec<f64> {
        parts
            .iter()
            .map(|part| point.term(*part) / point.millis)
            .collect()
    };
    let rows: Vec<_> = points
        .iter()
        .map(|point| (relative_terms(point), 1.0))
        .collect();
    let weights = least_squares(&rows)?;
    if points.len() <= parts.len() || !weights.iter().all(|weight| *weight >= 0.0) {
        return None;
    }

    let mut worst_error = 0.0;
    for (terms, target) in &rows {
        let fitted: f64 = terms
            .iter()
            .zip(&weights)
            .map(|(term, weight)| term * weight)
            .sum();
        worst_error = f64::max(worst_error, (fitted - target).abs());
    }
    let weight = |part| Some(weights[parts.iter().position(|other| *other == part)?]);
    Some(TokenTime {
        fixed_ms: weight(Fixed)?,
        per_stream_ms: weight(Streams),
        per_k_context_ms: weight(Context),
        cells: points.len() as u32,
        worst_error,
    })
}
