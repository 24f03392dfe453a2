//! All that was measured of one deployment.

use crate::outcome::{Extent, Figures};
use crate::traffic::{Intensity, Workload};

/// One cell or row.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) workload: Workload,
    pub(crate) load: Intensity,
    pub(crate) extent: Extent,
    pub(crate) seen: Figures,
}

impl Observation {
    /// The requests that were decoding at once on all replicas, by Little's law. None without a
    /// TPOT.
    pub(crate) fn decoding(&self) -> Option<f64> {
        let seen = self.seen;
        let decode_ms = self.workload.output_tokens() * seen.tpot_mean.or(seen.tpot_p50)?;
        match self.load {
            Intensity::Streams(streams) => Some(
                f64::from(streams) * decode_ms
                    / (decode_ms + seen.ttft_mean.or(seen.ttft_p50).unwrap_or(0.0)),
            ),
            Intensity::Rate(rate, _) => Some(rate * decode_ms / 1000.0),
            Intensity::Replay(_) => None,
        }
    }

    /// Their contexts, summed.
    pub(crate) fn context(&self) -> Option<f64> {
        Some(
            self.decoding()?
                * (self.workload.prompt_tokens() + self.workload.output_tokens() / 2.0),
        )
    }
}

/// Whatever is absent is unknown. Limits are each replica's.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub(crate) observations: Vec<Observation>,
    pub(crate) replicas: u32,
    /// A table gives mean lengths, and doesn't say how they or the arrivals varied.
    pub(crate) is_table: bool,
    pub(crate) kv_tokens: Option<f64>,
    /// The user gave that, and so vouches for loads that fill it.
    pub(crate) is_kv_given: bool,
    pub(crate) running: Option<f64>,
    pub(crate) budget: Option<f64>,
    pub context_limit: Option<u32>,
    /// Whether it reuses what prompts share.
    pub(crate) caches: Option<bool>,
    pub(crate) speculates: bool,
    /// Where replies stopped short of their cap, the share of it that they had.
    pub(crate) output_share: Option<f64>,
    pub simulated: bool,
}

impl Evidence {
    pub fn cells(&self) -> usize {
        self.observations.len()
    }

    pub fn set_kv_capacity(&mut self, tokens_a_replica: u64) {
        self.kv_tokens = Some(tokens_a_replica as f64);
        self.is_kv_given = true;
    }
}
