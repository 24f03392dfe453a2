//! Seeds that are the same on every machine and in every release.

/// Folds the parts into one well-mixed number, with SplitMix64's finalizer. Order matters.
pub fn mix(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |state: u64, part| {
        let mut value = (state ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
        value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ (value >> 31)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_part_gives_the_published_first_output_of_splitmix64() {
        assert_eq!(super::mix(&[0]), 0xe220_a839_7b1d_cdaf);
    }
}
