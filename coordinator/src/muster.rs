//! Before any load: who is there, can they reach the server, and can they carry the plan?

use futures_util::future::try_join_all;
use tokenswarm_common::result::Agent;
use tokenswarm_common::units::{counted, grouped};

use crate::error::Error;
use crate::placement::{OWN_FILES, place};
use crate::site::Site;

/// About as many streams of 50 tok/s as one core reads on time.
const STREAMS_A_CORE: u64 = 2000;

/// The agents with their round trips, and warnings of what they may lack for `streams`.
pub(crate) async fn muster(
    site: &Site<'_>,
    streams: u32,
) -> Result<(Vec<Agent>, Vec<String>), Error> {
    let members = site.crew(0).await?;
    let hellos: Vec<_> = members.iter().map(|member| &member.hello).collect();
    let shares = place(streams, &site.addresses(), &hellos).ok_or_else(|| {
        Error::Failed(format!(
            "the agents' --max-streams can't carry the plan's {streams} streams. Add agents, or lower --concurrency."
        ))
    })?;
    let mut warnings = Vec::new();
    for (agent, slots) in hellos.iter().zip(&shares) {
        let limits = [
            (
                agent.open_files.saturating_sub(OWN_FILES),
                format!("may open only {} files", grouped(agent.open_files)),
            ),
            (
                if agent.ports == 0 {
                    u64::MAX
                } else {
                    agent.ports.into()
                },
                format!("has only {} ports", grouped(agent.ports)),
            ),
            (
                u64::from(agent.cores) * STREAMS_A_CORE,
                format!("has only {}", counted(agent.cores.into(), "core")),
            ),
        ];
        warnings.extend(limits.iter().filter(|(most, _)| slots.len() as u64 > *most).map(|(_, lack)| {
            format!(
                "Agent {} is to carry {} streams and {lack}, so the largest cells may be client-limited. Add agents.",
                agent.name,
                slots.len()
            )
        }));
    }
    let agents = try_join_all(members.iter().map(async |member| {
        let farthest = site.reach(member).await?;
        Ok::<_, Error>(Agent {
            round_trip_ms: farthest.map(|ns| ns as f64 / 1e6),
            ..member.describe()
        })
    }));
    Ok((agents.await?, warnings))
}
