//! Runs the product's planner, windows, figures and verdicts against a deployment on the virtual
//! clock.

use std::time::Duration;

use tokenswarm_common::api::Task;
use tokenswarm_common::protocol::{
    Capacity, Density, Quirks, Recipe, Replays, ServerInfo, Slot, Window,
};
use tokenswarm_common::result::Run;
use tokenswarm_common::tally::{Census, Interval, Worker, pools};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{SECOND, nanos, seconds};
use tokenswarm_coordinator::{Experiment, Rehearsed, Settings, Store, Testbed, rehearse};

use crate::agent::Agent;
use crate::deployment::{Cache, Deployment, Fault, Front, Metrics};
use crate::load::TrialLoad;
use crate::servers::{Ask, News, Servers};

/// Discovery's requests are of these sizes.
const SHORT_PILOT_TOKENS: u32 = 16;
const MIDDLE_PILOT_TOKENS: u32 = 64;
const LONG_PILOT_TOKENS: u32 = 256;
const ABOUT_ONE_TOKEN: f64 = 1.1;
const PILOT_PROMPT_TOKENS: u32 = 32;
const PILOT_PATIENCE: u64 = 60 * SECOND;

pub(crate) struct Measured {
    pub(crate) run: Run,
    pub(crate) estimate_s: f64,
    pub(crate) later_estimate_ratio: Option<f64>,
    pub(crate) took_s: f64,
}

pub(crate) fn measure(deployment: &Deployment, load: &TrialLoad) -> Measured {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    measure_as(
        deployment,
        load,
        &load.experiment(folder.path()),
        &load.settings(deployment.service),
    )
}

/// For a run that no `TrialLoad` describes whole.
pub(crate) fn measure_as(
    deployment: &Deployment,
    load: &TrialLoad,
    experiment: &Experiment,
    settings: &Settings,
) -> Measured {
    let mut testbed = VirtualTestbed {
        servers: Servers::new(deployment),
        agent: None,
        stops_after: load.stops_after,
    };
    let server = testbed.discover();
    let began = testbed.servers.now;
    let service = deployment.service;
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let (store, _) = Store::open(folder.path(), false).expect("a new folder can be taken");
    let Rehearsed {
        run,
        estimate,
        later_estimate_ratio,
    } = rehearse(
        experiment,
        settings,
        vec![server; deployment.urls()],
        service.calibration(),
        &mut testbed,
        &store,
    )
    .expect("the trial's own loads can be planned");
    Measured {
        run,
        estimate_s: estimate.as_secs_f64(),
        later_estimate_ratio,
        took_s: seconds(testbed.servers.now - began),
    }
}

struct VirtualTestbed {
    servers: Servers,
    agent: Option<Agent>,
    stops_after: Option<Duration>,
}

/// One of discovery's requests.
struct PilotReply {
    time: Duration,
    tokens: u32,
    chunks: u64,
}

impl VirtualTestbed {
    fn agent(&mut self) -> &mut Agent {
        self.agent.as_mut().expect("a load has been started")
    }

    /// What an agent would find at any of the URLs.
    fn discover(&mut self) -> ServerInfo {
        let deployment = self.servers.deployment.clone();
        let engine = &deployment.engine;
        let tells_its_cache =
            deployment.metrics != Metrics::Absent && engine.cache != Cache::Hybrid;

        let one = self.try_request(1);
        let short = self.try_request(SHORT_PILOT_TOKENS);
        let first_token_time = one.as_ref().map(|one| one.time);
        let token_time = one.zip(short.as_ref()).and_then(|(one, short)| {
            short
                .time
                .checked_sub(one.time)?
                .checked_div(short.tokens - 1)
        });
        let mut counted =
            short.filter(|_| deployment.counts_at_end() && !deployment.service.is_whole());
        if let Some(reply) = &counted {
            let is_dense = f64::from(reply.tokens) > ABOUT_ONE_TOKEN * reply.chunks as f64;
            let max_tokens = if is_dense {
                LONG_PILOT_TOKENS
            } else {
                MIDDLE_PILOT_TOKENS
            };
            counted = self.try_request(max_tokens).or(counted);
        }
        let workers = self.servers.take_census().remove(0).workers;
        let pools = pools(workers.iter().map(Worker::role));
        let has_list = deployment.cluster.is_some_and(|cluster| cluster.has_list());
        ServerInfo {
            pools,
            quirks: Quirks {
                worker_list: has_list.then(|| "/workers".into()),
                ..Quirks::default()
            },
            max_context_tokens: Some(engine.max_context),
            capacity: tells_its_cache.then(|| Capacity {
                tokens: u64::from(engine.kv_capacity) * u64::from(pools.serving.max(1)),
                ..Capacity::default()
            }),
            cache_block_tokens: tells_its_cache.then(|| engine.cache.block_size()),
            speculates: engine.speculate > 1 && deployment.metrics != Metrics::Absent,
            forces_length: deployment.forces_length()
                && deployment.service.api().task() == Task::Generate,
            density: counted.map(|reply| Density::of(reply.tokens.into(), 0, reply.chunks)),
            token_time,
            first_token_time,
            replays: deployment
                .has(Fault::ReplyCache)
                .then_some(Replays::Unmarked),
            is_balanced: deployment.front == Front::Balancer
                && deployment.replicas > 1
                && workers.is_empty(),
            ..ServerInfo::default()
        }
    }

    /// None if it failed.
    fn try_request(&mut self, max_tokens: u32) -> Option<PilotReply> {
        let began = self.servers.now;
        let ask = Ask {
            connection: fastrand::Rng::with_seed(began).u64(..),
            prompt_tokens: PILOT_PROMPT_TOKENS,
            max_tokens,
            shared_text: 0,
            shared_tokens: 0,
            own_text: fastrand::u64(..),
            recurs: false,
            class: 0,
        };
        let number = self.servers.send(0, ask);
        let mut news = Vec::new();
        while self.servers.advance(began + PILOT_PATIENCE, &mut news) {
            match news.last() {
                Some((_, News::Chunk(chunk))) if chunk.is_last => {
                    let time = Duration::from_nanos(self.servers.now - began);
                    return Some(PilotReply {
                        time,
                        tokens: chunk.generated,
                        chunks: news.len() as u64,
                    });
                }
                Some((_, News::Failure(_))) => break,
                _ => {}
            }
        }
        self.servers.hang_up(number);
        None
    }
}

impl Testbed for VirtualTestbed {
    fn start(&mut self, recipe: &Recipe, slots: &[Slot], rows: Box<dyn Iterator<Item = Session>>) {
        let recipe = Recipe {
            checkpoints: recipe.checkpoints && self.stops_after.is_some(),
            ..recipe.clone()
        };
        self.agent = Some(Agent::start(&recipe, slots, rows, &self.servers));
    }

    fn set_window(&mut self, window: Window) {
        self.agent().set_window(window);
    }

    fn cancel(&mut self) {
        self.agent().is_cancelled = true;
    }

    fn stops_after(&self) -> Option<Duration> {
        self.stops_after
    }

    fn next_interval(&mut self) -> Interval {
        let agent = self.agent.as_mut().expect("a load has been started");
        agent.next_interval(&mut self.servers)
    }

    fn take_census(&mut self) -> Vec<Census> {
        self.servers.take_census()
    }

    fn sleep(&mut self, time: Duration) {
        let until = self.servers.now + nanos(time);
        while self.servers.advance(until, &mut Vec::new()) {}
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.servers.now)
    }
}
