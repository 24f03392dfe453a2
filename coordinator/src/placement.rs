//! Which agent drives which stream, against which replica.

use tokenswarm_proto::v1::{Hello, Slot};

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
        agents: impl IntoIterator<Item = &'a Hello>,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        for agent in agents {
            for url in if agent.url.is_empty() {
                urls
            } else {
                std::slice::from_ref(&agent.url)
            } {
                let network =
                    tokenswarm_common::address::is_loopback(url).then(|| agent.network.clone());
                let address = Self {
                    url: url.clone(),
                    network,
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

    pub(crate) fn is_reached_by(&self, agent: &Hello) -> bool {
        (agent.url == self.url || agent.url.is_empty() && !self.is_pinned)
            && self
                .network
                .as_ref()
                .is_none_or(|network| *network == agent.network)
    }
}

/// How many of `streams` go to one of `replicas`.
pub(crate) fn share(streams: u32, replica: usize, replicas: usize) -> u32 {
    streams
        .saturating_sub(replica as u32)
        .div_ceil(replicas as u32)
}

/// Each agent's slots, or none if the agents can't carry them all.
///
/// Slot n always goes to replica n mod R, where its prompt is cached. It is driven by the agent with the fewest
/// streams, and among those by the one with the fewest on that replica, so a slow agent can't pass for a slow replica.
pub(crate) fn place(
    streams: u32,
    replicas: &[&Address],
    agents: &[&Hello],
) -> Option<Vec<Vec<Slot>>> {
    // Even shares can fill an agent that another replica depends on. Then those that reach the fewest go first.
    let reach = |agent: &&Hello| {
        replicas
            .iter()
            .filter(|replica| replica.is_reached_by(agent))
            .count()
    };
    fill(streams, replicas, agents, &vec![0; agents.len()]).or_else(|| {
        fill(
            streams,
            replicas,
            agents,
            &agents.iter().map(reach).collect::<Vec<_>>(),
        )
    })
}

fn fill(
    streams: u32,
    replicas: &[&Address],
    agents: &[&Hello],
    ranks: &[usize],
) -> Option<Vec<Vec<Slot>>> {
    let reaching: Vec<Vec<usize>> = replicas
        .iter()
        .map(|replica| {
            (0..agents.len())
                .filter(|agent| replica.is_reached_by(agents[*agent]))
                .collect()
        })
        .collect();
    let mut slots = vec![Vec::new(); agents.len()];
    let mut on_replica = vec![vec![0; agents.len()]; replicas.len()];
    for number in 0..streams {
        let replica = number as usize % replicas.len();
        let has_room = |agent: &usize| {
            agents[*agent].max_streams == 0
                || slots[*agent].len() < agents[*agent].max_streams as usize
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
            in_flight: 0,
        });
        on_replica[replica][agent] += 1;
    }
    Some(slots)
}

/// Files that an agent needs besides its streams.
pub(crate) const OWN_FILES: u64 = 32;

/// An open loop's slots: a stripe of the schedule for each core, equally many for each replica, each with its part of
/// the cap. The agents must have room for one on each replica.
pub(crate) fn stripe(cap: Option<u32>, replicas: &[&Address], agents: &[&Hello]) -> Vec<Vec<Slot>> {
    let (count, cores) = (
        replicas.len() as u32,
        agents
            .iter()
            .map(|agent| agent.cores)
            .max()
            .unwrap_or(1)
            .clamp(1, 64),
    );
    let most = (agents.len() as u32 * cores)
        .min(cap.unwrap_or(u32::MAX) / count)
        .max(1);
    let placed = (1..=most)
        .rev()
        .find_map(|each| Some((each * count, place(each * count, replicas, agents)?)));
    let (stripes, mut shares) = placed.unwrap_or_default();
    for (agent, slots) in agents.iter().zip(&mut shares) {
        // A tenth is kept for the connections that are opened ahead.
        let limits = [
            agent.open_files.saturating_sub(OWN_FILES) * 9 / 10,
            u64::from(agent.ports) * 9 / 10,
            agent.max_streams.into(),
            u64::from(agent.cores) * 10_000,
        ];
        let (carried, held) = (
            limits
                .into_iter()
                .filter(|limit| *limit > 0)
                .min()
                .unwrap_or(1) as u32,
            slots.len(),
        );
        for (place, slot) in slots.iter_mut().enumerate() {
            slot.in_flight = share(
                cap.unwrap_or(u32::MAX),
                slot.number as usize,
                stripes as usize,
            )
            .min(share(carried, place, held))
            .max(1);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(network: &str, url: &str, max_streams: u32) -> Hello {
        Hello {
            network: network.into(),
            url: url.into(),
            max_streams,
            ..Hello::default()
        }
    }

    /// Each agent's number of streams on each replica.
    fn check(streams: u32, urls: &[&str], agents: &[Hello]) -> Option<Vec<Vec<usize>>> {
        let replicas = Address::all(
            &urls.iter().map(|url| url.to_string()).collect::<Vec<_>>(),
            agents,
        );
        let slots = place(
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
        let (replica, agent) = (
            Address {
                url: "http://a".into(),
                network: None,
                is_pinned: false,
            },
            Hello {
                cores: 2,
                open_files: 1032,
                ..Hello::default()
            },
        );
        let caps = |cap| {
            stripe(cap, &[&replica], &[&agent; 3])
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
