//! Tells the user that a large file is still being gone through.

use std::time::{Duration, Instant};

use tokenswarm_common::units::counted;

const FIRST_WORD_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_WORDS: Duration = Duration::from_secs(3);

pub(crate) struct Progress {
    doing: &'static str,
    rows: u64,
    next_word: Instant,
}

impl Progress {
    pub(crate) fn new(doing: &'static str) -> Self {
        Self {
            doing,
            rows: 0,
            next_word: Instant::now() + FIRST_WORD_AFTER,
        }
    }

    pub(crate) fn add_row(&mut self) {
        self.rows += 1;
        let now = Instant::now();
        if now >= self.next_word {
            tracing::info!("{}: {} so far", self.doing, counted(self.rows, "row"));
            self.next_word = now + BETWEEN_WORDS;
        }
    }
}
