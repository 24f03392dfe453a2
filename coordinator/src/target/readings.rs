//! The server's own metrics.

use futures_util::future::join_all;
use tokenswarm_common::tally::{Reading, sum_readings};

use super::deployment::{Deployment, Replica};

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
