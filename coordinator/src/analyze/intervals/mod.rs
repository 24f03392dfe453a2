//! The 95% interval of each figure.
//!
//! An interval counts independent units, and requests are none: those in one batch share their
//! speed, and those in one queue their wait. So each is the wider of two. One comes from what
//! differs between stretches of the window. The other comes from the chance that is known to be in
//! the load, and which a short window may not show. The trial measures how often they hold the
//! truth.

mod rates;
mod sampling_error;
mod times;

use sampling_error::SamplingError;
use tokenswarm_common::result::Cell;

use super::evidence::Evidence;

/// What a single sample of a time is taken to be good for.
pub(super) const ONE_SAMPLE_MARGIN: f64 = 0.15;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    let sampling = SamplingError::of(cell, evidence);
    times::add(cell, evidence, &sampling);
    rates::add(cell, evidence, &sampling);
}
