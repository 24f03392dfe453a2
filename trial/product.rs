//! Runs the product's planner, windows, figures and verdicts against a deployment on the virtual
//! clock.

use std::time::Duration;

use tokenswarm_common::api::Task;
use tokenswarm_common::protocol::{Capacity, Density, Recipe, Replays, ServerInfo, Slot, Window};
use tokenswarm_common::result::Run;
use tokenswarm_common::tally::{Interval, Reading};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{MILLISECOND, SECOND, nanos, seconds};
use tokenswarm_coordinator::{Experiment, Rehearsed, Settings, Stand, rehearse};

use crate::agent::Agent;
use crate::deployment::{Cache, Deployment, Fault, Front, Metrics};
use crate::load::Load;
use crate::servers::{Ask, News, Servers};

/// These are as the coordinator and its discovery have them.
const IDLE_LOOK: u64 = 100 * MILLISECOND;
const STANDSTILL: u64 = 3 * SECOND;
const BLIND_PAUSE: u64 = SECOND;
const SHORT_TRIAL_TOKENS: u32 = 16;
const MIDDLE_TRIAL_TOKENS: u32 = 64;
const LONG_TRIAL_TOKENS: u32 = 256;
const ABOUT_ONE_TOKEN: f64 = 1.1;
const TRIAL_PROMPT_TOKENS: u32 = 32;
const TRIAL_PATIENCE: u64 = 60 * SECOND;

pub(crate) struct Measured {
    pub(crate) run: Run,
    pub(crate) estimate_s: f64,
    pub(crate) took_s: f64,
}

pub(crate) fn measure(deployment: &Deployment, load: &Load) -> Measured {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    measure_as(
        deployment,
        load,
        &load.experiment(folder.path()),
        &load.settings(deployment.service),
    )
}

/// For a run that no `Load` describes whole.
pub(crate) fn measure_as(
    deployment: &Deployment,
    load: &Load,
    experiment: &Experiment,
    settings: &Settings,
) -> Measured {
    let mut stand = VirtualStand {
        servers: Servers::new(deployment),
        agent: None,
        stops_after: load.stops_after,
    };
    let server = stand.discover();
    let began = stand.servers.now;
    let service = deployment.service;
    let Rehearsed { run, estimate } = rehearse(
        experiment,
        settings,
        vec![server; deployment.urls()],
        service.calibration(),
        &mut stand,
    )
    .expect("the trial's own loads can be planned");
    Measured {
        run,
        estimate_s: estimate.as_secs_f64(),
        took_s: seconds(stand.servers.now - began),
    }
}

struct VirtualStand {
    servers: Servers,
    agent: Option<Agent>,
    stops_after: Option<Duration>,
}

/// One of discovery's requests.
struct TrialReply {
    time: Duration,
    tokens: u32,
    chunks: u64,
}

impl VirtualStand {
    fn agent(&mut self) -> &mut Agent {
        self.agent.as_mut().expect("a load has been started")
    }

    fn pause(&mut self, time: u64) {
        let until = self.servers.now + time;
        while self.servers.advance(until, &mut Vec::new()) {}
    }

    /// What an agent would find at any of the URLs.
    fn discover(&mut self) -> ServerInfo {
        let deployment = self.servers.deployment.clone();
        let engine = &deployment.engine;
        let tells_its_cache =
            deployment.metrics != Metrics::Absent && engine.cache != Cache::Hybrid;

        let one = self.try_request(1);
        let short = self.try_request(SHORT_TRIAL_TOKENS);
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
                LONG_TRIAL_TOKENS
            } else {
                MIDDLE_TRIAL_TOKENS
            };
            counted = self.try_request(max_tokens).or(counted);
        }
        ServerInfo {
            max_context_tokens: Some(engine.max_context),
            capacity: tells_its_cache.then(|| Capacity {
                tokens: engine.kv_capacity.into(),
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
            is_balanced: deployment.front == Front::Balancer && deployment.replicas > 1,
            ..ServerInfo::default()
        }
    }

    /// None if it failed.
    fn try_request(&mut self, max_tokens: u32) -> Option<TrialReply> {
        let began = self.servers.now;
        let ask = Ask {
            prompt_tokens: TRIAL_PROMPT_TOKENS,
            max_tokens,
            shared_text: 0,
            shared_tokens: 0,
            own_text: fastrand::u64(..),
            recurs: false,
        };
        let number = self.servers.send(0, ask);
        let mut news = Vec::new();
        while self.servers.advance(began + TRIAL_PATIENCE, &mut news) {
            match news.last() {
                Some((_, News::Chunk(chunk))) if chunk.is_last => {
                    let time = Duration::from_nanos(self.servers.now - began);
                    return Some(TrialReply {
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

impl Stand for VirtualStand {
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

    fn read(&mut self) -> Option<Reading> {
        self.servers.read()
    }

    fn wait_until_idle(&mut self, patience: Duration) -> Option<Reading> {
        let deadline = self.servers.now + nanos(patience);
        let mut last_count = None;
        let mut last_progress = self.servers.now;
        loop {
            let Some(reading) = self.servers.read() else {
                self.pause(BLIND_PAUSE / 2);
                return None;
            };
            let now = self.servers.now;
            if reading.output_tokens != last_count {
                last_count = reading.output_tokens;
                last_progress = now;
            }
            if now > last_progress + STANDSTILL {
                return Some(Reading {
                    running: Some(0.0),
                    waiting: Some(0.0),
                    ..reading
                });
            }
            if reading.running == Some(0.0) && reading.waiting == Some(0.0) || now >= deadline {
                return Some(reading);
            }
            self.pause(IDLE_LOOK);
        }
    }
}
