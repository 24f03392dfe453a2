//! Histograms as they travel and are stored: only the buckets that have samples.

use std::cmp::Ordering;

use tokenswarm_proto::v1::Histogram as Sparse;

pub(crate) const HOUR_US: u64 = 3_600_000_000;
/// The leading bits that a coarse bucket's values share. Its middle is within 0.4% of each.
const COARSE_BITS: u32 = 8;

pub(crate) fn bucket_width(micros: u64, leading_bits: u32) -> u64 {
    1 << (u64::BITS - micros.leading_zeros()).saturating_sub(leading_bits)
}

/// Merges the samples into an eighth of the buckets.
pub fn coarse(sparse: &Sparse) -> Sparse {
    let middles = unpack(sparse).map(|bucket| {
        let width = bucket_width(bucket.micros, COARSE_BITS);
        Bucket {
            micros: bucket.micros - bucket.micros % width + width / 2,
            ..bucket
        }
    });
    pack(middles, sparse.sum, sparse.min, sparse.max)
}

/// Each bucket's value in milliseconds, and its count.
pub fn buckets_ms(sparse: &Sparse) -> impl Iterator<Item = (f64, f64)> {
    unpack(sparse).map(|bucket| (bucket.micros as f64 / 1000.0, bucket.count as f64))
}

/// The histogram of both sets of samples.
pub(crate) fn merged(left: &Sparse, right: &Sparse) -> Sparse {
    if left.counts.is_empty() {
        return right.clone();
    }
    if right.counts.is_empty() {
        return left.clone();
    }
    let mut ours = unpack(left).peekable();
    let mut theirs = unpack(right).peekable();
    let mut buckets = Vec::new();
    while let (Some(our), Some(their)) = (ours.peek().copied(), theirs.peek().copied()) {
        match our.micros.cmp(&their.micros) {
            Ordering::Less => buckets.extend(ours.next()),
            Ordering::Greater => buckets.extend(theirs.next()),
            Ordering::Equal => {
                buckets.push(Bucket {
                    count: our.count.saturating_add(their.count),
                    ..our
                });
                ours.next();
                theirs.next();
            }
        }
    }
    buckets.extend(ours.chain(theirs));
    pack(
        buckets,
        left.sum.saturating_add(right.sum),
        left.min.min(right.min),
        left.max.max(right.max),
    )
}

#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    pub(crate) micros: u64,
    pub(crate) count: u64,
}

/// Each bucket travels as its distance from the one before. Equal ones become one.
pub(crate) fn pack(
    buckets: impl IntoIterator<Item = Bucket>,
    sum: u64,
    min: u64,
    max: u64,
) -> Sparse {
    let mut sparse = Sparse {
        sum,
        min,
        max,
        ..Sparse::default()
    };
    let mut before = 0;
    for bucket in buckets {
        if bucket.micros == before
            && let Some(count) = sparse.counts.last_mut()
        {
            *count = count.saturating_add(bucket.count);
            continue;
        }
        sparse.steps.push((bucket.micros - before) as u32);
        sparse.counts.push(bucket.count);
        before = bucket.micros;
    }
    sparse
}

pub(crate) fn unpack(sparse: &Sparse) -> impl Iterator<Item = Bucket> {
    let mut micros = 0;
    sparse
        .steps
        .iter()
        .zip(&sparse.counts)
        .map(move |(step, count)| {
            micros = (micros + u64::from(*step)).min(HOUR_US);
            Bucket {
                micros,
                count: *count,
            }
        })
}
