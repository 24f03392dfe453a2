//! The loads that can be asked for, by a flag or by a stored run.

use std::ops::RangeInclusive;

/// Requests a second.
pub const RATES: RangeInclusive<f64> = 0.001..=1e6;
pub const MOST_STREAMS: u32 = 1_000_000;
/// Of a prompt, or of a reply.
pub const MOST_TOKENS: u32 = 16 << 20;

/// Inputs in one request, as on OpenAI's API.
pub const MOST_INPUTS: u32 = 2048;
