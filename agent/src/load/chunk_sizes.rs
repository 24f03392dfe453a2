//! The tokens in the chunks of a stream that is counted only at its end.
//!
//! An engine sends its first token alone, and its last chunk holds whatever was left. So a reply's
//! mean says too little of the chunks between them, from which the time between tokens follows.

use crate::reply::Output;

/// In tokens that were sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ChunkSizes {
    middle: f64,
    last: f64,
}

impl ChunkSizes {
    pub(super) fn even(tokens: f64) -> Self {
        Self {
            middle: tokens,
            last: tokens,
        }
    }

    /// Of a reply that ended with so many tokens. Its first and last chunks get their share of its text.
    pub(super) fn of(output: &Output, tokens: f64) -> Self {
        let chunks = output.units as f64;
        let mean = tokens / chunks;
        if mean <= 1.0 || output.text_bytes == 0 {
            return Self::even(mean);
        }
        let by_text = |bytes: u64, spare: f64| {
            (tokens * bytes as f64 / output.text_bytes as f64)
                .round()
                .clamp(1.0, 1.0 + spare)
        };
        let first = by_text(output.first_chunk_bytes, tokens - chunks);
        if output.units <= 2 {
            return Self::even(tokens - first);
        }
        let last = by_text(
            output.last_chunk_bytes,
            (tokens - first - chunks + 1.0).max(0.0),
        );
        Self {
            middle: (tokens - first - last) / (chunks - 2.0),
            last,
        }
    }

    /// In so many chunks, which end with the reply's latest.
    pub(super) fn tokens_in(self, chunks: u64) -> f64 {
        (chunks as f64 - 1.0) * self.middle + self.last
    }
}

/// What the replies that ended tell of those that are cut off.
#[derive(Clone, Copy, Default)]
pub(super) struct MiddleChunks {
    tokens: f64,
    chunks: u64,
}

impl MiddleChunks {
    pub(super) fn add(&mut self, output: &Output, sizes: ChunkSizes) {
        let chunks = output.units.saturating_sub(2);
        self.chunks += chunks;
        self.tokens += chunks as f64 * sizes.middle;
    }

    pub(super) fn sizes(self) -> Option<ChunkSizes> {
        (self.chunks > 0).then(|| ChunkSizes::even(self.tokens / self.chunks as f64))
    }
}
