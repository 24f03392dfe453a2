//! Carries an attempt out: prepares the agents, starts them at one instant, and collects what they send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::nanos;
use tokenswarm_files::Spool;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::join_response::Message;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{
    Cancel, Clock, Gpu, Health, Reading, Recipe, Series, Slot, Start, Window,
};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::state::{Attempt, Ending, Order};
use super::timing::Timing;
use super::watch::watch;
use crate::error::Error;
use crate::fleet::{Event, Member};
use crate::placement::{place, stripe};
use crate::progress::{Observer, Progress};
use crate::site::Site;

/// Some load for the whole fleet.
pub(crate) struct Load {
    /// Without the attempt, the targets and the slots.
    pub(crate) recipe: Recipe,
    pub(crate) timing: Timing,
    /// Read the server's metrics each second.
    pub(crate) is_watched: bool,
    pub(crate) rows: Option<Spool>,
    /// End the window early once more than this share of its requests must miss the SLO.
    pub(crate) hopeless_beyond: Option<f64>,
}

/// One agent's part.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) slots: Vec<Slot>,
    /// By replica.
    pub(crate) series: BTreeMap<u32, Series>,
    pub(crate) health: Health,
}

/// A whole attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Measured {
    pub(crate) parts: Vec<Part>,
    /// None if it never opened.
    pub(crate) window: Option<Window>,
    pub(crate) gave_up: bool,
    pub(crate) was_cut_short: bool,
    pub(crate) classes: BTreeMap<u32, Series>,
    /// No agent's start was further than this from the common instant.
    pub(crate) alignment: Duration,
    /// With their seconds since the start.
    pub(crate) readings: Vec<(f64, Reading)>,
    pub(crate) gpus: Vec<(f64, Vec<Gpu>)>,
}

/// Stops the load when an attempt is left early.
struct Crew {
    attempt: u64,
    members: Vec<Arc<Member>>,
}

impl Crew {
    fn order(&self, order: Order) {
        let message = match order {
            Order::Window(window) => Message::Window(window),
            Order::Cancel => Message::Cancel(Cancel {
                attempt: self.attempt,
            }),
        };
        self.members
            .iter()
            .for_each(|member| member.send(message.clone()));
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.order(Order::Cancel);
    }
}

pub(crate) async fn drive(
    site: &Site<'_>,
    load: &Load,
    observe: Observer<'_>,
) -> Result<Measured, Error> {
    static ATTEMPTS: AtomicU64 = AtomicU64::new(1);
    let id = ATTEMPTS.fetch_add(1, Ordering::Relaxed);
    let is_open = load
        .recipe
        .traffic
        .as_ref()
        .is_some_and(|traffic| traffic.arrivals.is_some());
    let members = site
        .crew(if is_open {
            site.replicas.len() as u32
        } else {
            load.recipe.fleet_slots
        })
        .await?;
    let (addresses, agents) = (
        site.addresses(),
        members
            .iter()
            .map(|member| &member.hello)
            .collect::<Vec<_>>(),
    );
    let shares = match is_open {
        true => stripe(site.settings.matrix.max_in_flight, &addresses, &agents),
        false => place(load.recipe.fleet_slots, &addresses, &agents).unwrap_or_default(),
    };
    let streams = shares.iter().map(Vec::len).sum::<usize>() as u32;
    let (members, shares): (Vec<_>, Vec<_>) = members
        .into_iter()
        .zip(shares)
        .filter(|(_, slots)| !slots.is_empty())
        .unzip();
    let crew = Crew {
        attempt: id,
        members,
    };

    let (sender, mut events) = mpsc::unbounded_channel();
    crew.members
        .iter()
        .enumerate()
        .for_each(|(index, member)| member.report_to(index, sender.clone()));
    let mut tickets = Vec::new();
    try_join_all(crew.members.iter().zip(&shares).map(|(member, slots)| {
        let targets = slots
            .iter()
            .map(|slot| slot.replica)
            .collect::<std::collections::BTreeSet<_>>();
        let targets = targets
            .into_iter()
            .map(|replica| (replica, site.replicas[replica as usize].target.clone()))
            .collect();
        let mut recipe = Recipe {
            attempt: id,
            targets,
            slots: slots.clone(),
            fleet_slots: streams,
            ..load.recipe.clone()
        };
        if let Some((rows, traffic)) = load.rows.as_ref().zip(recipe.traffic.as_mut()) {
            let ticket = site.fleet.offers.offer(
                rows,
                if recipe.sessions == 0 {
                    u64::MAX
                } else {
                    recipe.sessions
                },
                slots,
                streams,
            );
            traffic.rows_ticket = ticket.number;
            tickets.push(ticket);
        }
        member.call(Question::Prepare(recipe), |answer| {
            matches!(answer, Answer::Ready(_)).then_some(())
        })
    }))
    .await?;

    let mut attempt = Attempt::new(id, crew.members.len(), streams, load.timing);
    (attempt.is_open, attempt.hopeless_beyond) = (is_open, load.hopeless_beyond);
    attempt
        .window
        .inspect(|window| crew.order(Order::Window(*window)));
    let (start, alignment) = start_together(&crew).await?;
    let (mut readings, mut gpus) = (Vec::new(), Vec::new());
    // Some of the GPUs would pass for all of them.
    let read_gpus = async || {
        crate::gpu::read(site)
            .await
            .ok()
            .filter(|gpus| gpus.len() == site.gpus)
    };
    let following = async {
        let (mut ticks, mut told) = (tokio::time::interval(Duration::from_secs(1)), 0);
        while attempt.ending.is_none() {
            let order = tokio::select! {
                biased;
                Some((agent, event)) = events.recv() => {
                    if let Event::Interval(interval) = &event && interval.attempt == id {
                        observe(Progress::Interval { agent: &crew.members[agent].hello.name, interval });
                    }
                    attempt.on_event(agent, event, nanos(start.elapsed()))
                }
                _ = ticks.tick() => attempt.on_tick(nanos(start.elapsed())),
            };
            order.inspect(|order| crew.order(*order));
            if load.is_watched && attempt.whole_seconds() > told {
                told = attempt.whole_seconds();
                observe(Progress::Stage(
                    if attempt.window.is_some_and(|window| told >= window.start_s) {
                        "measuring"
                    } else {
                        "warming up"
                    },
                ));
                observe(Progress::Speed(attempt.speed()));
            }
        }
    };
    tokio::select! {
        () = following => {}
        () = watch(start, &mut readings, async || site.scrape().await), if load.is_watched => {}
        () = watch(start, &mut gpus, read_gpus), if load.is_watched && site.gpus > 0 => {}
    }
    if let Some(Ending::Lost(agent)) = attempt.ending {
        crew.members[agent].dismiss();
        return Err(Error::AgentLost(crew.members[agent].hello.name.clone()));
    }
    let classes = Merge::total(attempt.accounts.iter().map(|account| &account.classes));
    let parts = crew.members.iter().zip(shares).zip(attempt.accounts);
    let parts = parts.map(|((member, slots), account)| Part {
        name: member.hello.name.clone(),
        slots,
        series: account.series,
        health: account.health,
    });
    Ok(Measured {
        parts: parts.collect(),
        window: attempt.window,
        gave_up: attempt.gave_up,
        was_cut_short: attempt.was_cut_short,
        classes,
        alignment,
        readings,
        gpus,
    })
}

/// Tells each agent the common instant on its own clock, and returns that instant and how far off any can be.
async fn start_together(crew: &Crew) -> Result<(Instant, Duration), Error> {
    let clocks = try_join_all(crew.members.iter().map(|member| read_clock(member))).await?;
    let slowest = clocks
        .iter()
        .map(|clock| clock.round_trip)
        .max()
        .unwrap_or_default();
    let start = Instant::now()
        + Duration::from_millis(50)
        + slowest * 2
        + Duration::from_micros(500) * clocks.len() as u32;
    for (member, clock) in crew.members.iter().zip(clocks) {
        member.send(Message::Start(Start {
            attempt: crew.attempt,
            at_ns: clock.theirs_ns.saturating_add(nanos(start - clock.ours)),
        }));
    }
    Ok((start, slowest / 2))
}

struct ClockReading {
    round_trip: Duration,
    ours: Instant,
    theirs_ns: u64,
}

/// The agent read its clock at some time during a round trip, so the fastest one's middle is the best guess.
async fn read_clock(member: &Member) -> Result<ClockReading, Error> {
    let mut best = ClockReading {
        round_trip: Duration::MAX,
        ours: Instant::now(),
        theirs_ns: 0,
    };
    for _ in 0..5 {
        let asked = Instant::now();
        let theirs_ns = member
            .call(Question::Clock(Clock {}), |answer| {
                if let Answer::ClockNs(ns) = answer {
                    Some(ns)
                } else {
                    None
                }
            })
            .await?;
        let round_trip = asked.elapsed();
        if round_trip < best.round_trip {
            best = ClockReading {
                round_trip,
                ours: asked + round_trip / 2,
                theirs_ns,
            };
        }
    }
    Ok(best)
}
