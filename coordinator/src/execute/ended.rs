//! The requests that ended over some time.

use tokenswarm_common::tally::{Merge, Second, Series, least};
use tokenswarm_common::units::seconds;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ended {
    pub(super) completed: u64,
    pub(super) failed: u64,
    /// Of those that completed.
    pub(super) tokens: u64,
    open_ns: u64,
    waiting_ns: u64,
    /// None unless the replies are whole.
    pub(super) quickest_whole_ns_a_token: Option<u64>,
}

impl Ended {
    /// From one interval's series. An agent reports the time that a request was open when it ends.
    pub(super) fn of(series: &Series) -> Self {
        let all = Second::total(series.seconds.values());
        let counts = series.counts.unwrap_or_default();
        Self {
            completed: all.completed,
            failed: counts.all_failed,
            tokens: counts.all_completed_tokens,
            open_ns: all.open_ns,
            waiting_ns: all.waiting_ns,
            quickest_whole_ns_a_token: series.quickest_whole_ns_a_token,
        }
    }

    pub(super) fn token_s(&self) -> f64 {
        let after_the_first = self.tokens.saturating_sub(self.completed);
        seconds(self.open_ns.saturating_sub(self.waiting_ns)) / after_the_first.max(1) as f64
    }

    pub(super) fn wait_s(&self) -> f64 {
        seconds(self.waiting_ns) / (self.completed + self.failed).max(1) as f64
    }
}

impl Merge for Ended {
    fn merge(&mut self, other: &Self) {
        self.completed.merge(&other.completed);
        self.failed.merge(&other.failed);
        self.tokens.merge(&other.tokens);
        self.open_ns.merge(&other.open_ns);
        self.waiting_ns.merge(&other.waiting_ns);
        self.quickest_whole_ns_a_token = least(
            self.quickest_whole_ns_a_token,
            other.quickest_whole_ns_a_token,
        );
    }
}
