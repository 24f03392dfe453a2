//! An attempt on a virtual clock. It makes the same decisions as a real one, with a [`Stand`] in
//! place of the agents and the server.

use std::time::Duration;

use tokenswarm_common::protocol::{AgentInfo, Recipe, Slot, Window};
use tokenswarm_common::tally::{Interval, Reading, Series};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{SECOND, seconds};

use super::attempt::{Attempt, Order};
use super::checkpoints::Checkpoints;
use super::load::{FleetLoad, PromptSeed, Width};
use super::observed::{Measured, Observed, Readings, Sampled};
use super::priming::Primer;
use crate::fleet::Event;
use crate::fleet::placement::{place_streams, place_stripes};
use crate::plan::CellPlan;
use crate::target::Deployment;

/// One agent and the servers that it loads.
pub trait Stand {
    /// `rows` are a file's or agents' sessions, and otherwise none.
    fn start(&mut self, recipe: &Recipe, slots: &[Slot], rows: Box<dyn Iterator<Item = Session>>);

    fn set_window(&mut self, window: Window);

    fn cancel(&mut self);

    /// The load is stopped at the first checkpoint that has this much of its window.
    fn stops_after(&self) -> Option<Duration>;

    /// Runs until the agent's next report.
    fn next_interval(&mut self) -> Interval;

    /// The servers' metrics, if they show any.
    fn read(&mut self) -> Option<Reading>;

    /// As the coordinator does between loads.
    fn wait_until_idle(&mut self, patience: Duration) -> Option<Reading>;
}

pub(crate) struct Rehearsal<'a> {
    deployment: &'a Deployment<'a>,
    stand: &'a mut dyn Stand,
    seed: PromptSeed,
    primer: Primer,
}

impl<'a> Rehearsal<'a> {
    pub(crate) fn new(
        deployment: &'a Deployment<'a>,
        stand: &'a mut dyn Stand,
        seed: PromptSeed,
    ) -> Self {
        Self {
            deployment,
            stand,
            seed,
            primer: Primer::default(),
        }
    }

    pub(crate) fn attempt(&mut self, plan: &CellPlan) -> Observed {
        let patience = self.deployment.settings.idle_wait;
        let load = FleetLoad::of(plan, self.deployment, self.seed);
        let mut primed = Series::default();
        for priming in self
            .primer
            .loads(plan, &load, self.deployment.replicas.len() as u32)
        {
            primed = self.drive(&priming).0.total();
        }
        let before = self.stand.wait_until_idle(patience);
        let (measured, during) = self.drive(&load);
        let held =
            |reading: &Reading| reading.running.unwrap_or(0.0) + reading.waiting.unwrap_or(0.0);
        let at_start = Readings {
            busy_before: before.as_ref().map_or(0.0, held),
            before,
            ..Readings::default()
        };
        let readings = if measured.partial.is_some() {
            at_start.so_far(during)
        } else {
            let at_end = self.stand.read().map(|value| Sampled { at_s: 0.0, value });
            Readings {
                during,
                at_end,
                after: self.stand.wait_until_idle(patience),
                ..at_start
            }
        };
        Observed {
            measured,
            primed,
            readings,
        }
    }

    fn drive(&mut self, load: &FleetLoad) -> (Measured, Vec<Sampled<Reading>>) {
        let agent = AgentInfo {
            cores: 1,
            open_files: u32::MAX.into(),
            ..AgentInfo::default()
        };
        let replicas = self.deployment.addresses();
        let slots = match load.width {
            Width::Streams(streams) => {
                place_streams(streams, &replicas, &[&agent]).unwrap_or_default()
            }
            Width::InFlight(cap) => place_stripes(cap, &replicas, &[&agent]),
        }
        .concat();
        let sessions = load.recipe.sessions.unwrap_or(u64::MAX);
        let rows = load
            .rows
            .clone()
            .into_iter()
            .flat_map(move |supply| supply.rows(sessions, |_| true).flatten());
        self.stand.start(&load.recipe, &slots, Box::new(rows));

        let mut attempt = Attempt::new(0, 1, load.terms());
        let measure = |attempt: Attempt| {
            attempt.into_measured([(agent.name.clone(), slots.clone())].into_iter())
        };
        let mut checkpoints = Checkpoints::new(&attempt);
        let mut order = attempt.window.map(Order::Window);
        let mut readings = Vec::new();
        let mut now = 0;
        while attempt.ending.is_none() {
            match order {
                Some(Order::Window(window)) => self.stand.set_window(window),
                Some(Order::Cancel) => self.stand.cancel(),
                None => {}
            }
            if load.is_watched
                && let Some(value) = self.stand.read()
            {
                readings.push(Sampled {
                    at_s: seconds(now),
                    value,
                });
            }
            now += SECOND;
            let interval = self.stand.next_interval();
            if let Some(stop) = self.stand.stops_after()
                && let Some(stopped) = checkpoints.add(0, &interval, attempt.window)
                && stopped.window() >= Some(stop)
            {
                return stopped.into_measured(measure, &readings);
            }
            order = attempt.on_event(0, Event::Interval(interval), now);
        }
        (measure(attempt), readings)
    }
}
