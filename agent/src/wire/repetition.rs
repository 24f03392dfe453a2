//! Notices output that is stuck in a loop, in constant time and space.

/// The longest period that is noticed, in bytes.
const LONGEST_PERIOD: u32 = 2048;

/// Brent's cycle finding over a hash of the last 64 bytes.
#[derive(Debug, Default)]
pub(super) struct Repetition {
    hash: u64,
    mark: u64,
    since_mark: u32,
    patience: u32,
    period: u32,
    repeats: u32,
    found: bool,
}

impl Repetition {
    pub(super) fn feed(&mut self, text: &str) {
        for byte in text.bytes() {
            self.hash = (self.hash << 1).wrapping_add(
                (u64::from(byte) + 1)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                    .rotate_left(29),
            );
            self.since_mark += 1;
            if self.hash == self.mark {
                self.repeats = if self.since_mark == self.period {
                    self.repeats.saturating_add(1)
                } else {
                    1
                };
                self.period = std::mem::take(&mut self.since_mark);
                self.found |= self.repeats >= 3 && self.repeats.saturating_mul(self.period) >= 256;
            } else if self.since_mark >= self.patience {
                (self.mark, self.since_mark, self.repeats) = (self.hash, 0, 0);
                self.patience = (self.patience * 2).clamp(32, LONGEST_PERIOD);
            }
        }
    }

    /// The same text came at least three more times in a row, over at least 256 bytes.
    pub(super) fn is_found(&self) -> bool {
        self.found
    }
}
