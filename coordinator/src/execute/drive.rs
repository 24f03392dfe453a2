//! Carries some load out: prepares the agents, starts them at one instant, and collects what they
//! send.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokenswarm_common::protocol::{Assignment, Slot, TextOffer};
use tokenswarm_common::tally::Reading;
use tokenswarm_common::units::nanos;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::attempt::{Attempt, Ending, Order};
use super::checkpoints::{Checkpoints, Stopped};
use super::load::{FleetLoad, Width};
use super::observed::{Measured, Sampled};
use super::start::start_together;
use super::watch::watch;
use super::worker_log::Sightings;
use crate::error::Error;
use crate::fleet::placement::{place_streams, place_stripes};
use crate::fleet::{Event, Member, Ticket};
use crate::progress::{Observer, Progress, Stage};
use crate::target::{self, Deployment, gpus};

/// The pages of this many workers are read in a second.
const PAGES_A_SECOND: u32 = 256;

/// The agents that have a part in an attempt. It stops their load when dropped, so an attempt can
/// be left at any point.
struct Crew {
    attempt: u64,
    members: Vec<Arc<Member>>,
    /// Each member's.
    slots: Vec<Vec<Slot>>,
}

impl Crew {
    async fn gather(deployment: &Deployment<'_>, width: Width) -> Result<Self, Error> {
        static ATTEMPTS: AtomicU64 = AtomicU64::new(1);
        let least_slots = match width {
            Width::Streams(streams) => streams,
            Width::InFlight(_) => deployment.replicas.len() as u32,
        };
        let members = target::crew(deployment, least_slots).await?;
        let replicas = deployment.addresses();
        let agents: Vec<_> = members.iter().map(|member| &member.info).collect();
        let shares = match width {
            Width::Streams(streams) => {
                place_streams(streams, &replicas, &agents).unwrap_or_default()
            }
            Width::InFlight(cap) => place_stripes(cap, &replicas, &agents),
        };
        let (members, slots) = members
            .into_iter()
            .zip(shares)
            .filter(|(_, slots)| !slots.is_empty())
            .unzip();
        Ok(Self {
            attempt: ATTEMPTS.fetch_add(1, Ordering::Relaxed),
            members,
            slots,
        })
    }

    /// Gives each member its assignment. Rows are on offer for as long as the tickets are held.
    async fn prepare(
        &self,
        deployment: &Deployment<'_>,
        load: &FleetLoad,
    ) -> Result<Vec<Ticket>, Error> {
        let fleet_slots = self.slots.iter().map(Vec::len).sum::<usize>() as u32;
        let target_of = |slot: &Slot| {
            (
                slot.replica,
                &deployment.replicas[slot.replica as usize].target,
            )
        };
        let mut tickets = Vec::new();
        let mut preparing = Vec::new();
        for (member, slots) in self.members.iter().zip(&self.slots) {
            let targets: BTreeMap<_, _> = slots.iter().map(target_of).collect();
            let mut assignment = Assignment {
                attempt: self.attempt,
                recipe: load.recipe.clone(),
                slots: slots.clone(),
                fleet_slots,
                targets: targets
                    .into_iter()
                    .map(|(replica, target)| (replica, target.clone()))
                    .collect(),
                rows_ticket: None,
                text: None,
            };
            if let Some(text) = &deployment.text {
                let ticket = deployment
                    .fleet
                    .offers
                    .offer_all(&text.supply(), text.pieces());
                assignment.text = Some(TextOffer {
                    ticket: ticket.number,
                    pieces: text.pieces(),
                    fine_pieces: text.fine_pieces,
                });
                tickets.push(ticket);
            }
            if let Some(rows) = &load.rows {
                let ticket = deployment.fleet.offers.offer(rows, &assignment);
                assignment.rows_ticket = Some(ticket.number);
                tickets.push(ticket);
            }
            preparing.push(member.prepare(assignment));
        }
        try_join_all(preparing).await?;
        Ok(tickets)
    }

    fn order(&self, order: Order) {
        for member in &self.members {
            match order {
                Order::Window(window) => member.set_window(self.attempt, window),
                Order::Cancel => member.cancel(self.attempt),
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.order(Order::Cancel);
    }
}

/// Is given what [`drive`] would return if the load stopped at a checkpoint. An error stops the
/// load.
pub(crate) type Keeper<'a> = &'a dyn Fn(Measured, Vec<Sampled<Reading>>) -> Result<(), Error>;

pub(super) async fn drive(
    deployment: &Deployment<'_>,
    load: &FleetLoad,
    observe: Observer<'_>,
    keep: Keeper<'_>,
) -> Result<(Measured, Vec<Sampled<Reading>>), Error> {
    let crew = Crew::gather(deployment, load.width).await?;
    let (sender, events) = mpsc::unbounded_channel();
    for (place, member) in crew.members.iter().enumerate() {
        member.report_to(place, sender.clone());
    }
    let _tickets = crew.prepare(deployment, load).await?;

    let mut attempt = Attempt::new(crew.attempt, crew.members.len(), load.terms());
    if let Some(window) = attempt.window {
        crew.order(Order::Window(window));
    }
    let start = start_together(crew.attempt, &crew.members).await?;

    let readings = RefCell::new(Vec::new());
    let gpus = RefCell::new(Vec::new());
    let sightings = RefCell::new(Sightings::begin(deployment));
    let measured = |attempt: Attempt| {
        let names = crew.members.iter().map(|member| member.info.name.clone());
        let measured = attempt.into_measured(names.zip(crew.slots.iter().cloned()));
        Measured {
            alignment: start.alignment,
            gpus: gpus.borrow().clone(),
            sightings: sightings.borrow().clone(),
            ..measured
        }
    };
    let keep_stopped = |stopped: Stopped| {
        let (measured, so_far) = stopped.into_measured(measured, &readings.borrow());
        keep(measured, so_far)
    };
    let scrape = || async {
        let asked_s = start.at.elapsed().as_secs_f64();
        let reading = target::scrape(deployment).await;
        sightings.borrow_mut().add(asked_s, deployment);
        observe(Progress::Waiting(
            reading.as_ref().and_then(|reading| reading.waiting),
        ));
        reading
    };
    let workers = deployment.first_workers().map_or(0, |count| count.total());
    let second = Duration::from_secs(1);
    let period = second * workers.div_ceil(PAGES_A_SECOND).max(1);
    let watches_gpus = load.is_watched && !deployment.gpus.is_empty();
    tokio::select! {
        followed = follow(&mut attempt, &crew, load, events, start.at, observe, &keep_stopped) => followed?,
        () = watch(start.at, period, &readings, workers > 0, scrape), if load.is_watched => {}
        () = watch(start.at, second, &gpus, false, || gpus::read_all(deployment)), if watches_gpus => {}
    }

    if let Some(Ending::Lost(agent)) = attempt.ending {
        let member = &crew.members[agent];
        member.dismiss();
        return Err(Error::AgentLost(member.info.name.clone()));
    }

    Ok((measured(attempt), readings.take()))
}

/// Feeds the attempt its events and passes its orders on, until it has ended.
async fn follow(
    attempt: &mut Attempt,
    crew: &Crew,
    load: &FleetLoad,
    mut events: mpsc::UnboundedReceiver<(usize, Event)>,
    start: Instant,
    observe: Observer<'_>,
    keep: &dyn Fn(Stopped) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut checkpoints = load.recipe.checkpoints.then(|| Checkpoints::new(attempt));
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    let mut shown_s = 0;
    while attempt.ending.is_none() {
        let mut stopped = None;
        let order = tokio::select! {
            biased;
            Some((place, event)) = events.recv() => {
                if let Event::Interval(interval) = &event && interval.attempt == crew.attempt {
                    let agent = &crew.members[place].info.name;
                    observe(Progress::Interval { agent, interval });
                    if let Some(checkpoints) = &mut checkpoints {
                        stopped = checkpoints.add(place, interval, attempt.window);
                    }
                }
                attempt.on_event(place, event, nanos(start.elapsed()))
            }
            _ = ticks.tick() => attempt.on_tick(nanos(start.elapsed())),
        };
        if let Some(order) = order {
            crew.order(order);
        }
        if let Some(stopped) = stopped {
            keep(stopped)?;
        }
        if load.is_watched && attempt.whole_seconds() > shown_s {
            shown_s = attempt.whole_seconds();
            let is_in_window = attempt
                .window
                .is_some_and(|window| shown_s >= window.start_s);
            observe(Progress::Stage(if is_in_window {
                Stage::Measuring
            } else {
                Stage::WarmingUp
            }));
            observe(Progress::Speed(attempt.speed()));
        }
    }
    Ok(())
}
