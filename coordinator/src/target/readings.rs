//! The server's own metrics.

use std::time::Duration;

use futures_util::future::join_all;
use tokenswarm_common::tally::{Reading, sum_readings};
use tokio::time::Instant;

use super::deployment::{Deployment, Replica};

const IDLE_LOOK: Duration = Duration::from_millis(100);
/// Some engines refresh their gauges only while they work. One whose count of tokens stands for
/// this long is idle, whatever they say.
const STANDSTILL: Duration = Duration::from_secs(3);

/// The sum over all replicas, if each has metrics.
pub(crate) async fn scrape(deployment: &Deployment<'_>) -> Option<Reading> {
    if !deployment.settings.reads_metrics || deployment.has_metrics_of_one_model() {
        return None;
    }
    let members = deployment.fleet.members();
    let scrape_one = async |replica: &Replica| {
        let member = members
            .iter()
            .find(|member| member.is_fit() && replica.address.is_reached_by(&member.info))?;
        member.scrape(&replica.target).await.ok()
    };
    let readings = join_all(deployment.replicas.iter().map(scrape_one)).await;
    let readings: Vec<Reading> = readings.into_iter().collect::<Option<_>>()?;
    Some(sum_readings(&readings))
}

/// Both come from one process, so that the difference between them means something.
pub(crate) fn follows(earlier: &Reading, later: &Reading) -> bool {
    let fell =
        |then: Option<f64>, now: Option<f64>| then.zip(now).is_some_and(|(then, now)| now < then);
    let is_same_counter = earlier.output_counted_at_end == later.output_counted_at_end;
    let output_fell = is_same_counter && fell(earlier.output_tokens, later.output_tokens);
    earlier.process == later.process
        && !output_fell
        && !fell(earlier.prompt_tokens, later.prompt_tokens)
}

/// How a wait for an idle server ended.
pub(crate) struct Idle {
    pub(crate) reading: Reading,
    /// The requests that it still held when patience ran out.
    pub(crate) still_held: f64,
}

/// None if the server has no metrics.
pub(crate) async fn wait_until_idle(
    deployment: &Deployment<'_>,
    patience: Duration,
) -> Option<Idle> {
    let deadline = Instant::now() + patience;
    let mut last_count = None;
    let mut last_progress = Instant::now();
    loop {
        let reading = scrape(deployment).await?;
        let shows_progress = reading.output_tokens.is_some() && !reading.output_counted_at_end;
        if !shows_progress || reading.output_tokens != last_count {
            last_count = reading.output_tokens;
            last_progress = Instant::now();
        }
        let held = reading.running.unwrap_or(0.0) + reading.waiting.unwrap_or(0.0);
        if held == 0.0 || last_progress.elapsed() > STANDSTILL {
            return Some(Idle {
                reading,
                still_held: 0.0,
            });
        }
        if Instant::now() >= deadline {
            return Some(Idle {
                reading,
                still_held: held,
            });
        }
        tokio::time::sleep(IDLE_LOOK).await;
    }
}
