//! Readings of the server or its GPUs, while the load is on.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};

use super::observed::Sampled;

/// Just after each whole second, so that a reading belongs to the second that has ended.
const OFFSET: Duration = Duration::from_millis(20);
/// A source that has never answered is left alone after this many tries.
const MOST_MISSES: u32 = 3;

/// Takes a reading each second. It never returns.
pub(super) async fn watch<T, F: Future<Output = Option<T>>>(
    start: Instant,
    readings: &RefCell<Vec<Sampled<T>>>,
    read: impl Fn() -> F,
) {
    let mut ticks = tokio::time::interval_at(start + OFFSET, Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut misses = 0;
    while misses < MOST_MISSES || !readings.borrow().is_empty() {
        ticks.tick().await;
        let asked = Instant::now();
        let Some(value) = read().await else {
            misses += 1;
            continue;
        };
        let taken = asked + asked.elapsed() / 2;
        readings.borrow_mut().push(Sampled {
            at_s: (taken - start).as_secs_f64(),
            value,
        });
    }
    std::future::pending().await
}
