//! Chooses a worker for each request.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Routing {
    #[default]
    RoundRobin,
    /// The one with the fewest requests
    LeastLoaded,
    /// The one that had a prompt with the same first block, or else the least loaded
    Prefix,
    /// One at random for each connection, and no list of workers, as a Kubernetes Service
    Connection,
}

#[derive(Default)]
pub struct Router {
    routing: Routing,
    turns: usize,
    /// By first block or by connection.
    homes: HashMap<u64, usize>,
}

impl Router {
    pub fn new(routing: Routing) -> Self {
        Self {
            routing,
            ..Self::default()
        }
    }

    /// `loads` has the requests that each worker holds. Returns a place in it.
    pub fn choose(&mut self, loads: &[usize], first_block: Option<u64>, connection: u64) -> usize {
        self.turns += 1;
        let mut in_turn = (self.turns..self.turns + loads.len()).map(|turn| turn % loads.len());
        let (key, fresh) = match self.routing {
            Routing::RoundRobin => (None, in_turn.next()),
            Routing::LeastLoaded => (None, in_turn.min_by_key(|place| loads[*place])),
            Routing::Prefix => (first_block, in_turn.min_by_key(|place| loads[*place])),
            Routing::Connection => (Some(connection), Some(fastrand::usize(..loads.len()))),
        };
        let fresh = fresh.unwrap_or(0);
        let Some(key) = key else { return fresh };
        let home = self.homes.entry(key).or_insert(fresh);
        if *home >= loads.len() {
            *home = fresh;
        }
        *home
    }
}
