//! A site on a virtual clock, with a [`Testbed`] in place of the agents and the servers.

use std::cell::RefCell;
use std::time::Duration;

use tokenswarm_common::protocol::{AgentInfo, Recipe, Slot, Window};
use tokenswarm_common::tally::{Census, Interval, Reading};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{SECOND, seconds};

use super::attempt::{Attempt, Order};
use super::checkpoints::Checkpoints;
use super::drive::Keeper;
use super::load::{FleetLoad, Width};
use super::observed::{Measured, Sampled};
use super::site::Site;
use super::worker_log::Sightings;
use crate::error::Error;
use crate::fleet::Event;
use crate::fleet::placement::{place_streams, place_stripes};
use crate::progress::Observer;
use crate::target::{Deployment, take_in};

/// One agent and the servers that it loads.
pub trait Testbed {
    /// `rows` are a file's or agents' sessions, and otherwise none.
    fn start(&mut self, recipe: &Recipe, slots: &[Slot], rows: Box<dyn Iterator<Item = Session>>);

    fn set_window(&mut self, window: Window);

    fn cancel(&mut self);

    /// The load is stopped at the first checkpoint that has this much of its window.
    fn stops_after(&self) -> Option<Duration>;

    /// Runs until the agent's next report.
    fn next_interval(&mut self) -> Interval;

    /// For each URL.
    fn take_census(&mut self) -> Vec<Census>;

    fn sleep(&mut self, time: Duration);

    fn now(&self) -> Duration;
}

/// Its futures are ready at once.
pub(crate) struct Rehearsal<'a>(pub(crate) RefCell<&'a mut dyn Testbed>);

impl Site for Rehearsal<'_> {
    async fn scrape(&self, deployment: &Deployment<'_>) -> Option<Reading> {
        take_in(deployment, self.0.borrow_mut().take_census())
    }

    /// A testbed's servers always answer.
    async fn verify(&self, _: &Deployment<'_>, _: Duration) -> Result<(), Error> {
        Ok(())
    }

    async fn try_request(&self, _: &Deployment<'_>, _: Duration) -> Result<(), Error> {
        Ok(())
    }

    async fn sleep(&self, time: Duration) {
        self.0.borrow_mut().sleep(time);
    }

    fn now(&self) -> Duration {
        self.0.borrow().now()
    }

    async fn drive(
        &self,
        deployment: &Deployment<'_>,
        load: &FleetLoad,
        _: Observer<'_>,
        _: Keeper<'_>,
    ) -> Result<(Measured, Vec<Sampled<Reading>>), Error> {
        let mut testbed = self.0.borrow_mut();
        let agent = AgentInfo {
            cores: 1,
            open_files: u32::MAX.into(),
            ..AgentInfo::default()
        };
        let replicas = deployment.addresses();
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
        testbed.start(&load.recipe, &slots, Box::new(rows));

        let mut attempt = Attempt::new(0, 1, load.terms());
        let sightings = RefCell::new(Sightings::begin(deployment));
        let measure = |attempt: Attempt| Measured {
            sightings: sightings.borrow().clone(),
            ..attempt.into_measured([(agent.name.clone(), slots.clone())].into_iter())
        };
        let mut checkpoints = Checkpoints::new(&attempt);
        let mut order = attempt.window.map(Order::Window);
        let mut readings = Vec::new();
        let mut now = 0;
        while attempt.ending.is_none() {
            match order {
                Some(Order::Window(window)) => testbed.set_window(window),
                Some(Order::Cancel) => testbed.cancel(),
                None => {}
            }
            if load.is_watched {
                let at_s = seconds(now);
                readings.extend(
                    take_in(deployment, testbed.take_census()).map(|value| Sampled { at_s, value }),
                );
                sightings.borrow_mut().add(at_s, deployment);
            }
            now += SECOND;
            let interval = testbed.next_interval();
            if let Some(stop) = testbed.stops_after()
                && let Some(stopped) = checkpoints.add(0, &interval, attempt.window)
                && stopped.window() >= Some(stop)
            {
                return Ok(stopped.into_measured(measure, &readings));
            }
            order = attempt.on_event(0, Event::Interval(interval), now);
        }
        Ok((measure(attempt), readings))
    }
}
