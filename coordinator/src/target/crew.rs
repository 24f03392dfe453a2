//! The agents that can load the deployment.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokenswarm_common::units::rough_time;

use super::deployment::{Deployment, Replica};
use crate::error::Error;
use crate::fleet::Member;
use crate::fleet::placement::place_streams;

/// A question goes to another agent this many times, if the one that was asked is lost.
const MOST_LOSSES: u32 = 3;
/// The user is told of a question that is still open after this long, and then at each doubling.
const FIRST_REMINDER: Duration = Duration::from_secs(8);

/// Whoever is there, as soon as they reach every replica and have room for the streams.
pub(crate) async fn crew(
    deployment: &Deployment<'_>,
    streams: u32,
) -> Result<Vec<Arc<Member>>, Error> {
    let addresses = deployment.addresses();
    let patience = deployment.settings.agent_wait;
    let are_enough = |members: &[Arc<Member>]| {
        let agents: Vec<_> = members
            .iter()
            .filter(|member| member.is_fit())
            .map(|member| &member.info)
            .collect();
        let reach_all = addresses
            .iter()
            .all(|address| agents.iter().any(|agent| address.is_reached_by(agent)));
        reach_all && place_streams(streams, &addresses, &agents).is_some()
    };
    loop {
        if !are_enough(&deployment.fleet.members()) {
            tracing::warn!(
                "too few agents are left; waiting up to {} for more",
                rough_time(patience)
            );
        }
        let Some(mut members) = deployment.fleet.wait_until(patience, are_enough).await else {
            return Err(Error::Failed(format!(
                "too few agents are left to load every replica, and none came in {}.",
                rough_time(patience)
            )));
        };
        if deployment.vets_newcomers.load(Ordering::Relaxed) {
            join_all(members.iter().map(|member| vet(deployment, member))).await;
        }
        members.retain(|member| member.is_fit());
        if are_enough(&members) {
            return Ok(members);
        }
    }
}

/// Leaves out an agent that joined late with a wrong key or target, where it would otherwise spoil
/// the run.
async fn vet(deployment: &Deployment<'_>, member: &Member) {
    if member.fitness.get().is_none()
        && let Err(Error::Input(cause)) = try_out(deployment, member).await
        && member.fitness.set(false).is_ok()
    {
        tracing::warn!("{cause} It gets no work.");
    }
}

/// Has the agent try each of its replicas, and returns the round trip to the farthest. None if it
/// was lost meanwhile.
pub(super) async fn try_out(
    deployment: &Deployment<'_>,
    member: &Member,
) -> Result<Option<Duration>, Error> {
    let mut farthest = None;
    for replica in &deployment.replicas {
        if !replica.address.is_reached_by(&member.info) {
            continue;
        }
        match member.reach(&replica.target).await {
            Ok(round_trip) => farthest = farthest.max(Some(round_trip)),
            Err(Error::AgentLost(_)) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    let _ = member.fitness.set(true);
    Ok(farthest)
}

/// Asks an agent that reaches the replica, and another if that one is lost.
pub(super) async fn ask<T>(
    deployment: &Deployment<'_>,
    replica: &Replica,
    question: impl AsyncFn(&Member) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut losses = 0;
    loop {
        let members = crew(deployment, 0).await?;
        let Some(member) = members
            .iter()
            .find(|member| replica.address.is_reached_by(&member.info))
        else {
            continue;
        };
        match with_reminders(&replica.name, question(member)).await {
            Err(Error::AgentLost(_)) if losses < MOST_LOSSES => losses += 1,
            result => return result,
        }
    }
}

async fn with_reminders<T>(server: &str, question: impl Future<Output = T>) -> T {
    let mut question = std::pin::pin!(question);
    let began = tokio::time::Instant::now();
    let mut waited = FIRST_REMINDER;
    loop {
        if let Ok(answer) = tokio::time::timeout_at(began + waited, &mut question).await {
            return answer;
        }
        tracing::info!(
            "still waiting for {server} to answer, after {}",
            rough_time(waited)
        );
        waited *= 2;
    }
}
