//! The server's own account of an attempt.

use std::time::Duration;

use tokenswarm_proto::v1::Reading;
use tokio::time::{Instant, MissedTickBehavior};

use crate::site::Site;

/// Readings around and during one attempt. All are missing where the server has no metrics.
#[derive(Clone, Debug, Default)]
pub(crate) struct Readings {
    pub(crate) before: Option<Reading>,
    /// Requests that were still there when the wait for an idle server ran out.
    pub(crate) busy_before: f64,
    /// With their seconds since the start.
    pub(crate) during: Vec<(f64, Reading)>,
    /// Just after the load ended, and how many seconds that took.
    pub(crate) at_end: Option<(f64, Reading)>,
    /// Once the server was idle.
    pub(crate) after: Option<Reading>,
}

impl Readings {
    /// They come from one process, so that differences between them mean something.
    pub(crate) fn are_consistent(&self) -> bool {
        let all: Vec<_> = self
            .before
            .iter()
            .chain(
                self.during
                    .iter()
                    .chain(&self.at_end)
                    .map(|(_, reading)| reading),
            )
            .chain(&self.after)
            .collect();
        all.windows(2).all(|pair| Self::follows(pair[0], pair[1]))
    }

    pub(crate) fn follows(earlier: &Reading, later: &Reading) -> bool {
        let fell = |counter: fn(&Reading) -> Option<f64>| {
            counter(earlier)
                .zip(counter(later))
                .is_some_and(|(then, now)| now < then)
        };
        let output_fell = earlier.output_counted_at_end == later.output_counted_at_end
            && fell(|reading| reading.output_tokens);
        earlier.process == later.process && !output_fell && !fell(|reading| reading.prompt_tokens)
    }

    /// How far a counter rose over the whole attempt.
    pub(crate) fn rise(&self, counter: fn(&Reading) -> Option<f64>) -> Option<f64> {
        Some(counter(self.after.as_ref()?)? - counter(self.before.as_ref()?)?)
    }
}

/// Takes a reading just after each whole second, for ever. A source that gives none is soon left alone.
pub(super) async fn watch<T>(
    start: Instant,
    readings: &mut Vec<(f64, T)>,
    read: impl AsyncFn() -> Option<T>,
) {
    let mut ticks =
        tokio::time::interval_at(start + Duration::from_millis(20), Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut misses = 0;
    while misses < 3 || !readings.is_empty() {
        ticks.tick().await;
        let asked = Instant::now();
        match read().await {
            Some(reading) => {
                readings.push(((asked + asked.elapsed() / 2 - start).as_secs_f64(), reading))
            }
            None => misses += 1,
        }
    }
    std::future::pending().await
}

/// Waits for the server to be idle, and returns its last reading and the requests that it still holds.
pub(crate) async fn settle(site: &Site<'_>, patience: Duration) -> Option<(Reading, f64)> {
    let deadline = Instant::now() + patience;
    let mut progress = (Instant::now(), None);
    loop {
        let reading = site.scrape().await?;
        let held = reading.running.unwrap_or(0.0) + reading.waiting.unwrap_or(0.0);
        if progress.1 != reading.output_tokens
            || reading.output_counted_at_end
            || reading.output_tokens.is_none()
        {
            progress = (Instant::now(), reading.output_tokens);
        }
        // Some engines refresh their gauges only while they work.
        if held == 0.0 || progress.0.elapsed() > Duration::from_secs(3) {
            return Some((reading, 0.0));
        }
        if Instant::now() >= deadline {
            return Some((reading, held));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
