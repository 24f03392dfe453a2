//! Notices output that is stuck in a loop, in constant time and space.

/// The periods that are looked for grow from the first to the longest, in bytes.
const FIRST_PERIOD: u32 = 32;
const LONGEST_PERIOD: u32 = 2048;
/// Ordinary text repeats itself too, but not this often in a row, over this many bytes.
const LEAST_REPEATS: u32 = 3;
const LEAST_REPEATED_BYTES: u32 = 256;

/// Brent's cycle finding, over a hash of the last 64 bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct Repetition {
    hash: u64,
    /// An earlier hash, whose return is awaited for `patience` bytes.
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
            // Each shift pushes the oldest byte's last bit out.
            let scrambled = (u64::from(byte) + 1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29);
            self.hash = (self.hash << 1).wrapping_add(scrambled);
            self.since_mark += 1;
            if self.hash == self.mark {
                self.repeats = if self.since_mark == self.period {
                    self.repeats.saturating_add(1)
                } else {
                    1
                };
                self.period = self.since_mark;
                self.since_mark = 0;
                self.found |= self.repeats >= LEAST_REPEATS
                    && self.repeats.saturating_mul(self.period) >= LEAST_REPEATED_BYTES;
            } else if self.since_mark >= self.patience {
                self.mark = self.hash;
                self.since_mark = 0;
                self.repeats = 0;
                self.patience = (self.patience * 2).clamp(FIRST_PERIOD, LONGEST_PERIOD);
            }
        }
    }

    pub(super) fn is_found(&self) -> bool {
        self.found
    }
}
