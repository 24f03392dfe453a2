//! How much of a load must be simulated to show its long run, and what a replica makes at most.

use crate::outcome::{Extent, Outcome, Run, simulated};
use crate::router::{Fleet, Routing};
use crate::server::{Caching, Server};
use crate::traffic::{Intensity, Workload};

/// A load is simulated for this many requests on a replica, for so many sessions at least, and for so many
/// times the sessions that are open at once. The most requests leave it no fewer lifetimes than the last.
const REQUESTS: f64 = 4000.0;
const REQUESTS_AMONG_OTHERS: f64 = 1500.0;
const LEAST_SESSIONS: f64 = 400.0;
const LIFETIMES: f64 = 16.0;
const MOST_REQUESTS: f64 = 300_000.0;
const LEAST_LIFETIMES: f64 = 6.0;
/// Streams are doubled from the first number to the last, until that adds less than this.
const SATURATING_STREAMS: [u32; 2] = [4, 4096];
const LEAST_GAIN: f64 = 1.005;

/// A workload on a fleet of one kind of server.
#[derive(Clone, Copy)]
pub(crate) struct Steady<'a> {
    pub(crate) server: &'a Server,
    pub(crate) fleet: Fleet,
    pub(crate) workload: &'a Workload,
    /// That are simulated on a lone replica, at least.
    pub(crate) requests: f64,
}

impl<'a> Steady<'a> {
    pub(crate) fn of(server: &'a Server, fleet: Fleet, workload: &'a Workload) -> Self {
        Self {
            server,
            fleet,
            workload,
            requests: REQUESTS,
        }
    }
}

impl Steady<'_> {
    /// The output tokens a second of all replicas with all the work that they can take, and every cache
    /// hit that there could be.
    pub(crate) fn saturated(&self) -> f64 {
        let caching = if self.server.caching == Caching::Off {
            Caching::Off
        } else {
            Caching::AsStated
        };
        let server = Server {
            caching,
            ..*self.server
        };
        let [mut streams, most] = SATURATING_STREAMS;
        let mut best = 0.0;
        while streams <= most {
            let sessions =
                (self.requests / self.workload.turns()).max(LEAST_LIFETIMES * f64::from(streams));
            let run = Run {
                fleet: Fleet {
                    replicas: 1,
                    routing: Routing::Sticky,
                },
                workload: self.workload,
                load: &Intensity::Streams(streams),
                extent: Extent::SteadyState(sessions as usize),
                pause_share: 0.0,
            };
            let made = run.on(&server).throughput;
            let has_gained = made > LEAST_GAIN * best;
            best = made.max(best);
            if !has_gained || sessions * self.workload.turns() > MOST_REQUESTS {
                break;
            }
            streams *= 2;
        }
        best * f64::from(self.fleet.replicas)
    }

    /// The most streams on all replicas that can be simulated.
    pub(crate) fn most_streams(&self) -> u32 {
        let load = Intensity::Streams(1);
        (self.copies(&load) * self.most_sessions() / LEAST_LIFETIMES).max(1.0) as u32
    }

    fn most_sessions(&self) -> f64 {
        MOST_REQUESTS / self.workload.turns()
    }

    /// Of the replicas that are simulated.
    fn copies(&self, load: &Intensity) -> f64 {
        f64::from(self.fleet.replicas) / f64::from(simulated(self.fleet, self.workload, load))
    }

    pub(crate) fn run(&self, load: &Intensity) -> Outcome {
        let copies = self.copies(load);
        let replicas = f64::from(self.fleet.replicas) / copies;
        let turns = self.workload.turns();
        let least =
            (self.requests.max(replicas * REQUESTS_AMONG_OTHERS) / turns).max(LEAST_SESSIONS);
        let run = |extent, pause_share| {
            Run {
                fleet: self.fleet,
                workload: self.workload,
                load,
                extent,
                pause_share,
            }
            .on(self.server)
        };
        // With so many sessions open on the replicas that are simulated.
        let extent = |open: f64| {
            Extent::SteadyState(
                (copies * (LIFETIMES * open).max(least).min(self.most_sessions())) as usize,
            )
        };
        match load {
            Intensity::Streams(streams) => run(extent(f64::from(*streams) / copies), 1.0),
            Intensity::Replay(times, _) => run(Extent::Whole(times.len()), 1.0),
            Intensity::Rate(rate, _) => {
                // A pause changes nothing but what a cache forgets in it, so long ones are cut short.
                let pausing = rate / copies / turns * self.workload.pause_s();
                let pause_share = (self.most_sessions() / LIFETIMES / 2.0 / pausing).min(1.0);
                let first = run(extent(pause_share * pausing), pause_share);
                let open = replicas * first.batch(0.5);
                if LIFETIMES * open > least.max(LIFETIMES * pause_share * pausing)
                    && !first.is_overloaded
                {
                    run(extent(open + pause_share * pausing), pause_share)
                } else {
                    first
                }
            }
        }
    }
}
