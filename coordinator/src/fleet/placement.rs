//! Which agent drives which stream, against which replica.

use tokenswarm_common::address::is_loopback;
use tokenswarm_common::protocol::{AgentInfo, Slot};

/// Files that an agent needs besides its streams.
pub(crate) const OWN_FILES: u64 = 32;
/// An open loop's schedule gets a stripe for each core, but no more than this for one agent.
const MOST_STRIPES_AN_AGENT: u32 = 64;
/// Without a cap of the user's, this bounds an overloaded open loop's memory.
const MOST_IN_FLIGHT_A_CORE: u64 = 10_000;

/// What tells one replica from another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    pub(crate) url: String,
    /// A loopback URL means another server in each network.
    pub(crate) network: Option<String>,
    /// Only agents that name this URL themselves load it.
    pub(crate) is_pinned: bool,
}

impl Address {
    /// The replicas that these agents make of the coordinator's URLs and their own.
    pub(crate) fn all<'a>(
        urls: &[String],
        agents: impl IntoIterator<Item = &'a AgentInfo>,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        for agent in agents {
            let agents_urls = agent.pinned_url.as_ref().map_or(urls, std::slice::from_ref);
            for url in agents_urls {
                let address = Self {
                    url: url.clone(),
                    network: is_loopback(url).then(|| agent.network.clone()),
                    is_pinned: !urls.contains(url),
                };
                if !all.contains(&address) {
                    all.push(address);
                }
            }
        }
        // The order decides which prompts a replica gets, so it must not depend on who joined.
        let place = |address: &Self| {
            urls.iter()
                .position(|url| *url == address.url)
                .unwrap_or(usize::MAX)
        };
        all.sort_by(|a, b| place(a).cmp(&place(b)).then(a.url.cmp(&b.url)));
        all
    }

    pub(crate) fn is_reached_by(&self, agent: &AgentInfo) -> bool {
        let has_url = match &agent.pinned_url {
            Some(url) => *url == self.url,
            None => !self.is_pinned,
        };
        has_url
            && self
                .network
                .as_ref()
                .is_none_or(|network| *network == agent.network)
    }
}

/// How many of `total` fall to holder number `place`, when they are dealt out in turn.
pub(crate) fn share(total: u32, place: usize, holders: usize) -> u32 {
    total.saturating_sub(place as u32).div_ceil(holders as u32)
}

/// Each agent's streams in a closed loop, or none if the agents can't carry them all.
///
/// Slot n always goes to replica n mod R, where its prompt is cached. It is driven by the agent
/// with the fewest streams, and among those by the one with the fewest on that replica, so a slow
/// agent can't pass for a slow replica.
pub(crate) fn place_streams(
    streams: u32,
    replicas: &[&Address],
    agents: &[&AgentInfo],
) -> Option<Vec<Vec<Slot>>> {
    if let Some(even) = deal(streams, replicas, agents, &vec![0; agents.len()]) {
        return Some(even);
    }
    // Even shares can fill an agent that another replica depends on. Then those that reach the
    // fewest go first.
    let reached = |agent: &&AgentInfo| {
        replicas
            .iter()
            .filter(|replica| replica.is_reached_by(agent))
            .count()
    };
    deal(
        streams,
        replicas,
        agents,
        &agents.iter().map(reached).collect::<Vec<_>>(),
    )
}

/// An agent of a lower rank is filled before any of a higher one.
fn deal(
    streams: u32,
    replicas: &[&Address],
    agents: &[&AgentInfo],
    ranks: &[usize],
) -> Option<Vec<Vec<Slot>>> {
    let agents_reaching = |replica: &&Address| -> Vec<usize> {
        (0..agents.len())
            .filter(|agent| replica.is_reached_by(agents[*agent]))
            .collect()
    };
    let reaching: Vec<_> = replicas.iter().map(agents_reaching).collect();
    let mut slots = vec![Vec::new(); agents.len()];
    let mut on_replica = vec![vec![0; agents.len()]; replicas.len()];
    for number in 0..streams {
        let replica = number as usize % replicas.len();
        let has_room = |agent: &usize| {
            agents[*agent]
                .max_streams
                .is_none_or(|most| slots[*agent].len() < most as usize)
        };
        let agent = reaching[replica]
            .iter()
            .copied()
            .filter(has_room)
            .min_by_key(|agent| {
                (
                    ranks[*agent],
                    slots[*agent].len(),
                    on_replica[replica][*agent],
                )
            })?;
        slots[agent].push(Slot {
            number,
            replica: replica as u32,
            in_flight: 1,
        });
        on_replica[replica][agent] += 1;
    }
    Some(slots)
}

/// Each agent's stripes of an open loop's schedule: one for each core, equally many for each
/// replica, each with its part of the cap. The agents must have room for one on each replica.
pub(crate) fn place_stripes(
    cap: Option<u32>,
    replicas: &[&Address],
    agents: &[&AgentInfo],
) -> Vec<Vec<Slot>> {
    let cap = cap.unwrap_or(u32::MAX);
    let replica_count = replicas.len() as u32;
    let cores = agents
        .iter()
        .map(|agent| agent.cores)
        .max()
        .unwrap_or(1)
        .clamp(1, MOST_STRIPES_AN_AGENT);
    let most_a_replica = (agents.len() as u32 * cores)
        .min(cap / replica_count)
        .max(1);
    let mut shares = (1..=most_a_replica)
        .rev()
        .find_map(|each| place_streams(each * replica_count, replicas, agents))
        .unwrap_or_default();

    let stripes = shares.iter().map(Vec::len).sum();
    for (agent, slots) in agents.iter().zip(&mut shares) {
        let carried = most_in_flight(agent);
        let held = slots.len();
        for (place, slot) in slots.iter_mut().enumerate() {
            let of_cap = share(cap, slot.number as usize, stripes);
            slot.in_flight = of_cap.min(share(carried, place, held)).max(1);
        }
    }
    shares
}

/// A tenth of its files and ports is kept for the connections that are opened ahead.
fn most_in_flight(agent: &AgentInfo) -> u32 {
    let limits = [
        agent.open_files.saturating_sub(OWN_FILES) * 9 / 10,
        agent.ports.map_or(0, u64::from) * 9 / 10,
        agent.max_streams.map_or(0, u64::from),
        u64::from(agent.cores) * MOST_IN_FLIGHT_A_CORE,
    ];
    let known = limits.into_iter().filter(|limit| *limit > 0);
    known.min().unwrap_or(1) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(network: &str, url: &str, max_streams: u32) -> AgentInfo {
        AgentInfo {
            network: network.into(),
            pinned_url: (!url.is_empty()).then(|| url.into()),
            max_streams: (max_streams > 0).then_some(max_streams),
            ..AgentInfo::default()
        }
    }

    /// Each agent's number of streams on each replica.
    fn check(streams: u32, urls: &[&str], agents: &[AgentInfo]) -> Option<Vec<Vec<usize>>> {
        let replicas = Address::all(
            &urls.iter().map(|url| url.to_string()).collect::<Vec<_>>(),
            agents,
        );
        let slots = place_streams(
            streams,
            &replicas.iter().collect::<Vec<_>>(),
            &agents.iter().collect::<Vec<_>>(),
        )?;
        let count = |slots: &Vec<Slot>| {
            (0..replicas.len() as u32)
                .map(|replica| slots.iter().filter(|slot| slot.replica == replica).count())
                .collect()
        };
        Some(slots.iter().map(count).collect())
    }

    #[test]
    fn shares_differ_by_at_most_one() {
        let three = [0; 3].map(|_| agent("", "", 0));
        assert_eq!(
            check(128, &["http://a"], &three).unwrap(),
            [[43], [43], [42]]
        );
        assert_eq!(
            check(50, &["http://a"], &three).unwrap(),
            [[17], [17], [16]]
        );
        assert_eq!(check(2, &["http://a"], &three).unwrap(), [[1], [1], [0]]);
        assert_eq!(
            check(8, &["http://a", "http://b"], &three[..2]).unwrap(),
            [[2, 2], [2, 2]]
        );
    }

    #[test]
    fn one_loopback_url_on_two_hosts_is_two_replicas() {
        let url = "http://localhost:8000";
        assert_eq!(
            check(
                8,
                &[],
                &[agent("x", url, 0), agent("x", url, 0), agent("y", url, 0)]
            )
            .unwrap(),
            [[2, 0], [2, 0], [0, 4]]
        );
        assert_eq!(
            check(4, &[url], &[agent("x", "", 0), agent("y", "", 0)]).unwrap(),
            [[2, 0], [0, 2]]
        );
    }

    #[test]
    fn an_agent_that_alone_reaches_a_replica_is_kept_for_it() {
        assert_eq!(
            check(
                8,
                &["http://a", "http://b"],
                &[agent("", "", 4), agent("", "http://a", 0)]
            )
            .unwrap(),
            [[0, 4], [4, 0]]
        );
    }

    #[test]
    fn a_cap_is_split_like_streams() {
        let replica = Address {
            url: "http://a".into(),
            network: None,
            is_pinned: false,
        };
        let agent = AgentInfo {
            cores: 2,
            open_files: 1032,
            ..AgentInfo::default()
        };
        let caps = |cap| {
            place_stripes(cap, &[&replica], &[&agent; 3])
                .iter()
                .map(|slots| slots.iter().map(|slot| slot.in_flight).sum())
                .collect::<Vec<u32>>()
        };
        assert_eq!(
            [caps(Some(50)), caps(Some(2)), caps(None)],
            [[17, 17, 16], [1, 1, 0], [900; 3]]
        );
    }

    #[test]
    fn an_agents_limit_moves_streams_to_the_others() {
        assert_eq!(
            check(10, &["http://a"], &[agent("", "", 2), agent("", "", 0)]).unwrap(),
            [[2], [8]]
        );
        assert_eq!(
            check(10, &["http://a"], &[agent("", "", 2), agent("", "", 7)]),
            None
        );
    }
}
