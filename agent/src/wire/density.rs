//! From the units of a stream to its tokens.

/// The tokens that a unit stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Density {
    pub(crate) tokens: f64,
    /// The part of them that was never sent. Hosted APIs count such reasoning, and made it before the first chunk.
    pub(crate) hidden: f64,
}

impl Density {
    pub(crate) const ONE: Self = Self {
        tokens: 1.0,
        hidden: 0.0,
    };

    pub(crate) fn of(tokens: u64, hidden: u64, units: u64) -> Self {
        Self {
            tokens: tokens as f64 / units as f64,
            hidden: hidden as f64 / units as f64,
        }
    }

    pub(crate) fn shown(self) -> f64 {
        (self.tokens - self.hidden).max(self.tokens.min(1.0))
    }
}
