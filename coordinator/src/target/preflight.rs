//! Before any load: who is there, can they reach the server, and can they carry the plan?

use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use tokenswarm_common::protocol::AgentInfo;
use tokenswarm_common::result::Agent;
use tokenswarm_common::units::{counted, grouped, nanos};

use super::crew::{crew, try_out};
use super::deployment::Deployment;
use crate::error::Error;
use crate::fleet::placement::{OWN_FILES, place_streams};

/// About as many streams of 50 tok/s as one core reads on time.
const STREAMS_A_CORE: u64 = 2000;

pub(crate) struct Preflight {
    pub(crate) agents: Vec<Agent>,
    /// What they may lack for the largest cell.
    pub(crate) warnings: Vec<String>,
}

pub(crate) async fn preflight(
    deployment: &Deployment<'_>,
    most_streams: u32,
) -> Result<Preflight, Error> {
    let members = crew(deployment, 0).await?;
    let infos: Vec<_> = members.iter().map(|member| &member.info).collect();
    let Some(shares) = place_streams(most_streams, &deployment.addresses(), &infos) else {
        return Err(Error::Failed(format!(
            "the agents' --max-streams are too few for the plan's {most_streams} streams. Add agents, \
             or lower --concurrency."
        )));
    };
    let mut warnings = Vec::new();
    for (agent, slots) in infos.iter().zip(&shares) {
        let streams = slots.len() as u64;
        for lack in lacks(agent, streams) {
            warnings.push(format!(
                "Agent {} needs {streams} streams and {lack}, so the largest cells may be \
                 client-limited. Add agents.",
                agent.name
            ));
        }
    }

    let round_trips =
        try_join_all(members.iter().map(|member| try_out(deployment, member))).await?;
    let mut agents = Vec::new();
    for (info, round_trip) in infos.into_iter().zip(round_trips) {
        agents.push(Agent {
            round_trip_ms: round_trip.map(|time| nanos(time) as f64 / 1e6),
            ..describe_agent(info)
        });
    }
    deployment.vets_newcomers.store(true, Ordering::Relaxed);
    Ok(Preflight { agents, warnings })
}

fn lacks(agent: &AgentInfo, streams: u64) -> Vec<String> {
    let mut lacks = Vec::new();
    if streams > agent.open_files.saturating_sub(OWN_FILES) {
        lacks.push(format!("may open only {} files", grouped(agent.open_files)));
    }
    if let Some(ports) = agent.ports
        && streams > ports.into()
    {
        lacks.push(format!("has only {} ports", grouped(ports)));
    }
    if streams > u64::from(agent.cores) * STREAMS_A_CORE {
        lacks.push(format!("has only {}", counted(agent.cores.into(), "core")));
    }
    lacks
}

/// For the result.
pub(crate) fn describe_agent(agent: &AgentInfo) -> Agent {
    Agent {
        name: agent.name.clone(),
        version: agent.version.clone(),
        platform: agent.platform.clone(),
        cores: agent.cores,
        open_files: agent.open_files,
        ports: agent.ports,
        max_streams: agent.max_streams,
        round_trip_ms: None,
    }
}
