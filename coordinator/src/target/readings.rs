//! The servers' own metrics.

use futures_util::future::join_all;
use tokenswarm_common::tally::{Census, Reading, sum_readings};

use super::deployment::{Deployment, Replica};

/// The sum over all replicas, if each has metrics. It also brings their workers up to date.
pub(crate) async fn scrape(deployment: &Deployment<'_>) -> Option<Reading> {
    if !deployment.settings.reads_metrics {
        return None;
    }
    let members = deployment.fleet.members();
    let census_of = async |replica: &Replica| {
        let member = members
            .iter()
            .find(|member| member.is_fit() && replica.address.is_reached_by(&member.info))?;
        member.take_census(&replica.target).await.ok()
    };
    let censuses = join_all(deployment.replicas.iter().map(census_of)).await;
    take_in(deployment, censuses.into_iter().collect::<Option<_>>()?)
}

/// Given a census for each replica.
pub(crate) fn take_in(deployment: &Deployment<'_>, censuses: Vec<Census>) -> Option<Reading> {
    let each = deployment.replicas.iter().zip(censuses);
    let readings =
        Vec::from_iter(each.map(|(replica, census)| replica.workers.borrow_mut().take(census)));
    let readings: Vec<Reading> = readings.into_iter().collect::<Option<_>>()?;
    (!deployment.has_metrics_of_one_model()).then(|| sum_readings(&readings))
}
