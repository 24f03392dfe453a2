//! How many tokens a trace's block id stands for. No file says, but its ids and lengths show it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tokenswarm_common::traffic::BLOCK_TOKENS;

/// Engines' blocks are powers of two, from 1 to 4,096.
const SIZES: usize = 13;
/// A few rows may have been cut or edited.
const LEAST_FITTING_SHARE: f64 = 0.9;
/// Too few ids may also be those of a shared beginning alone. They are larger blocks only if their
/// number follows the length, over this many values.
const LEAST_COUNTS: usize = 3;

/// What the rows so far show.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BlockSizes {
    rows: u64,
    /// Rows with more ids than they have blocks of the usual size.
    overfull: u64,
    /// By the size's exponent: rows with an id for each block, the last partial one too.
    with_partial: [u64; SIZES],
    /// By the size's exponent: rows with an id for each whole block, and perhaps for a partial one.
    fitting: [u64; SIZES],
    counts: BTreeSet<u32>,
    /// Sizes of any kind that fit every row, the last partial block included.
    sizes: Option<RangeInclusive<u32>>,
}

impl BlockSizes {
    pub(crate) fn add(&mut self, tokens: u32, ids: u32) {
        self.rows += 1;
        self.overfull += u64::from(ids > tokens.div_ceil(BLOCK_TOKENS));
        for exponent in 0..SIZES {
            let size = 1 << exponent;
            let with_partial = ids == tokens.div_ceil(size);
            self.with_partial[exponent] += u64::from(with_partial);
            self.fitting[exponent] += u64::from(with_partial || ids == tokens / size);
        }
        let least = tokens.div_ceil(ids);
        let most = tokens
            .saturating_sub(1)
            .checked_div(ids - 1)
            .unwrap_or(u32::MAX);
        let (known_least, known_most) = self.sizes.take().unwrap_or(1..=u32::MAX).into_inner();
        self.sizes = Some(known_least.max(least)..=known_most.min(most));
        if self.counts.len() < LEAST_COUNTS {
            self.counts.insert(ids);
        }
    }

    /// None if no row has ids.
    pub(crate) fn size(&self) -> Option<u32> {
        if self.rows == 0 {
            return None;
        }
        let usual = BLOCK_TOKENS.ilog2() as usize;
        let fits = |exponent: usize| {
            self.fitting[exponent] as f64 >= LEAST_FITTING_SHARE * self.rows as f64
        };
        let best = (0..SIZES).max_by_key(|exponent| {
            (
                self.fitting[*exponent],
                self.with_partial[*exponent],
                SIZES - exponent.abs_diff(usual),
            )
        })?;
        if !fits(best)
            && self.overfull > 0
            && let Some(size) = self.sizes.clone()?.next()
        {
            return Some(size);
        }
        let is_smaller = best < usual && self.overfull > 0 && self.fitting[best] > 0;
        let is_larger = best > usual && fits(best) && self.counts.len() >= LEAST_COUNTS;
        Some(if !fits(usual) && (is_smaller || is_larger) {
            1 << best
        } else {
            BLOCK_TOKENS
        })
    }
}
