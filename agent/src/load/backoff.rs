//! Pauses after a failure, so that a failing stream doesn't spin.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_millis(500);
/// In a coding agent's session, before the steps that follow the failed one.
pub const AFTER_A_FAILED_STEP: Duration = Duration::from_millis(100);

/// A closed loop's pause, which doubles with each failure in a row.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// The pause after a session.
    pub fn after(&mut self, has_completed: bool) -> Duration {
        self.0 = if has_completed {
            Duration::ZERO
        } else {
            (self.0 * 2).clamp(FIRST, LONGEST)
        };
        self.0
    }
}
