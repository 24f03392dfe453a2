//! Where the probes on both sides of the limit say that it lies.
//!
//! A step takes a fixed time and a time for each request in it. So a stream's speed falls in a
//! straight line with the rate, as does the inverse of the wait in a queue. Both are a probe's
//! headroom.

use super::probe::Probe;

/// A guess keeps this part of the bracket from either end, so that a wrong one still narrows it.
const LEAST_PART: f64 = 0.15;
/// In a wide bracket it may come this near to the pass, since a gross overload says little.
const LEAST_RISE: f64 = 1.15;

/// None unless both probes' times tell.
pub(super) fn crossing(low: Probe, high: Probe) -> Option<f64> {
    let above = low.headroom?;
    // An overloaded server's times grow with the probe's length. Its capacity is where no headroom
    // is left.
    let (end, below) = match high.capacity {
        Some(capacity) if capacity > low.load => (capacity.min(high.load), 0.0),
        _ => (high.load, high.headroom?),
    };
    let load = low.load + (end - low.load) * (above - 1.0) / (above - below);
    let inset = (high.load / low.load).powf(LEAST_PART);
    Some(load.clamp(low.load * inset.min(LEAST_RISE), high.load / inset))
}
