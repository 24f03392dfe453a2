//! Plays agents' sessions from their beginnings, on a cold server, for hours.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::sessions::Step;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::SECOND;
use tokenswarm_coordinator::drawn_sessions;

use super::record::{Record, Reply, Truth};
use crate::deployment::Deployment;
use crate::servers::{NEVER, News, Servers};
use crate::sessions::send;

/// Several sessions long.
const WARMUP: u64 = 2 * 3600 * SECOND;
/// In the hours of one session. A few sessions need longer than many, to meet all kinds.
const MEASURED_SESSION_HOURS: f64 = 100.0;
const LEAST_HOURS: f64 = 4.0;
/// As `--max-think` by default.
const LONGEST_PAUSE: u64 = 60 * SECOND;

struct Play {
    session: usize,
    name: u64,
    has_ended: Vec<bool>,
}

struct Players {
    sessions: Vec<Vec<Step>>,
    /// By slot.
    plays: BTreeMap<usize, Play>,
    /// Times, slots and steps.
    due: BTreeSet<(u64, usize, usize)>,
}

impl Players {
    fn begin(&mut self, slot: usize, now: u64) {
        let session = fastrand::usize(..self.sessions.len());
        self.plays.insert(
            slot,
            Play {
                session,
                name: fastrand::u64(..),
                has_ended: vec![false; self.sessions[session].len()],
            },
        );
        self.due.insert((now, slot, 0));
    }

    fn end(&mut self, slot: usize, place: usize, now: u64) {
        let Some(play) = self.plays.get_mut(&slot) else {
            return;
        };
        play.has_ended[place] = true;
        for (next, step) in self.sessions[play.session].iter().enumerate() {
            if step.waits_for.contains(&(place as u32))
                && step
                    .waits_for
                    .iter()
                    .all(|awaited| play.has_ended[*awaited as usize])
            {
                self.due
                    .insert((now + step.pause_ns.min(LONGEST_PAUSE), slot, next));
            }
        }
        if !play.has_ended.contains(&false) {
            self.begin(slot, now);
        }
    }
}

pub(super) fn steady_state(
    deployment: &Deployment,
    count: u32,
    slo: Option<Slo>,
    least_s: f64,
) -> Truth {
    let length_s = least_s.max(3600.0 * LEAST_HOURS.max(MEASURED_SESSION_HOURS / f64::from(count)));
    let end = WARMUP + length_s as u64 * SECOND;
    let mut servers = Servers::new(deployment);
    let mut record = Record::new(slo);
    record.window = WARMUP..end;
    let mut players = Players {
        sessions: drawn_sessions(deployment.engine.max_context),
        plays: BTreeMap::new(),
        due: BTreeSet::new(),
    };
    for slot in 0..count as usize {
        players.begin(slot, 0);
    }

    let mut open = Vec::new();
    let mut news = Vec::new();
    loop {
        let next_due = players.due.first().map_or(NEVER, |(at, ..)| *at);
        if servers.advance(next_due.min(end), &mut news) {
            for (number, news) in news.drain(..) {
                let (slot, place, reply) = &mut open[number];
                if let News::Chunk(chunk) = news {
                    record.add_chunk(reply, chunk, servers.now);
                    if !chunk.is_last {
                        continue;
                    }
                }
                record.add_end(reply, matches!(news, News::Chunk(_)), servers.now);
                players.end(*slot, *place, servers.now);
            }
        } else if next_due <= end
            && let Some((_, slot, place)) = players.due.pop_first()
        {
            let play = &players.plays[&slot];
            let steps = &players.sessions[play.session];
            send(
                &mut servers,
                slot % deployment.urls(),
                steps,
                place,
                steps[place].max_tokens,
                [play.name, 0],
            );
            open.push((slot, place, Reply::sent_at(servers.now)));
        } else {
            return record.truth();
        }
    }
}
