//! The wait for an idle server, before and after a load.

use std::time::Duration;

use tokenswarm_common::tally::Reading;

use super::site::Site;
use crate::target::Deployment;

const IDLE_LOOK: Duration = Duration::from_millis(100);
/// Some engines refresh their gauges only while they work. One whose count of tokens stands for
/// this long is idle, whatever they say.
const STANDSTILL: Duration = Duration::from_secs(3);

/// How a wait for an idle server ended.
pub(super) struct Idle {
    pub(super) reading: Reading,
    /// The requests that it still held when patience ran out.
    pub(super) still_held: f64,
}

/// None if the server has no metrics.
pub(super) async fn wait_until_idle(
    site: &impl Site,
    deployment: &Deployment<'_>,
    patience: Duration,
) -> Option<Idle> {
    let deadline = site.now() + patience;
    let mut last_count = None;
    let mut last_progress = site.now();
    loop {
        let reading = site.scrape(deployment).await?;
        let shows_progress = reading.output_tokens.is_some() && !reading.output_counted_at_end;
        if !shows_progress || reading.output_tokens != last_count {
            last_count = reading.output_tokens;
            last_progress = site.now();
        }
        let still_held = if site.now() > last_progress + STANDSTILL {
            0.0
        } else {
            reading.running.unwrap_or(0.0) + reading.waiting.unwrap_or(0.0)
        };
        if still_held == 0.0 || site.now() >= deadline {
            return Some(Idle {
                reading,
                still_held,
            });
        }
        site.sleep(IDLE_LOOK).await;
    }
}
