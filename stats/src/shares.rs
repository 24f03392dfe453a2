//! Whether two shares differ.

use statrs::distribution::{DiscreteCDF, Hypergeometric};

/// So many of so many.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Proportion {
    pub some: u64,
    pub all: u64,
}

impl Proportion {
    /// The chance that it would lie this far below the other if both had one true share, by Fisher's exact test.
    pub fn chance_of_being_below(self, other: Self) -> f64 {
        Hypergeometric::new(self.all + other.all, self.some + other.some, self.all)
            .map_or(1.0, |draws| draws.cdf(self.some))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lady_who_tastes_tea_has_one_chance_in_seventy() {
        let [none, all] = [0, 4].map(|some| Proportion { some, all: 4 });
        assert!((none.chance_of_being_below(all) - 1.0 / 70.0).abs() < 1e-9);
        assert_eq!(all.chance_of_being_below(none), 1.0);
    }
}
