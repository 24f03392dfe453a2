//! Readings of the server or its GPUs, while the load is on.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};

use super::observed::Sampled;

/// Just after each whole second, so that a reading belongs to the second that has ended.
const OFFSET: Duration = Duration::from_millis(20);
/// A source that has never answered is left alone after this many tries.
const MOST_MISSES: u32 = 3;
/// At this many, every other reading is dropped, so that a long cell takes no more room.
const MOST_READINGS: usize = 1200;

/// Takes a reading each `period`, and in a long cell keeps ever fewer. It never returns.
pub(super) async fn watch<T, F: Future<Output = Option<T>>>(
    start: Instant,
    period: Duration,
    readings: &RefCell<Vec<Sampled<T>>>,
    keeps_asking: bool,
    read: impl Fn() -> F,
) {
    let mut ticks = tokio::time::interval_at(start + OFFSET, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut misses = 0;
    let (mut taken_count, mut kept_one_in) = (0u64, 1);
    while keeps_asking || misses < MOST_MISSES || !readings.borrow().is_empty() {
        ticks.tick().await;
        let asked = Instant::now();
        let Some(value) = read().await else {
            misses += 1;
            continue;
        };
        let is_kept = taken_count.is_multiple_of(kept_one_in);
        taken_count += 1;
        if !is_kept {
            continue;
        }
        let taken = asked + asked.elapsed() / 2;
        let mut readings = readings.borrow_mut();
        readings.push(Sampled {
            at_s: (taken - start).as_secs_f64(),
            value,
        });

        if readings.len() >= MOST_READINGS {
            *readings = readings.drain(..).step_by(2).collect();
            kept_one_in *= 2;
        }
    }
    std::future::pending().await
}
