//! Sends a load, and notes when each token arrives.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::mix::Class;
use tokenswarm_common::result::CacheMode;
use tokenswarm_common::seed::mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::{Gaps, PromptRange, Session, Turn, draw_session, schedule};
use tokenswarm_common::units::{MILLISECOND, SECOND, seconds};

use super::record::{Record, Reply, Truth};
use crate::deployment::{Deployment, Fault};
use crate::load::{self, Kind, Row, TrialLoad};
use crate::servers::{Ask, NEVER, News, Servers};

const BACKOFF: u64 = 50 * MILLISECOND;
/// A steady-state load first runs until this share of its requests has ended, and this many for each
/// stream.
const WARMUP_SHARE: f64 = 0.15;
const WARMUP_REQUESTS_A_STREAM: f64 = 6.0;
const LEAST_REQUESTS_A_STREAM: f64 = 20.0;
/// A faulty server may never end enough requests.
const LONGEST_RUN: u64 = 12 * 3600 * SECOND;
const LONGEST_FAULTY_RUN: u64 = 600 * SECOND;

pub(super) struct Traffic {
    lengths: Lengths,
    pace: Pace,
    has_pauses: bool,
}

enum Lengths {
    Fixed {
        prompt_tokens: u32,
        max_tokens: u32,
        is_warm: bool,
    },
    Mix(Vec<Class>),
    Rows(Vec<Row>),
}

#[derive(Clone)]
enum Pace {
    Streams(u32),
    Rate(f64, Gaps),
    Stages(Stages),
    Recorded,
}

impl Traffic {
    /// `context` picks the prefill row.
    pub(super) fn of(load: &TrialLoad, context: u32) -> Self {
        let classes = |text| Lengths::Mix(load::mix(text).classes);
        let (lengths, pace) = match &load.kind {
            Kind::Prefill(_) => (
                Lengths::Fixed {
                    prompt_tokens: context,
                    max_tokens: 1,
                    is_warm: false,
                },
                Pace::Streams(1),
            ),
            Kind::Matrix {
                context,
                max_tokens,
                streams,
                cache,
            } => (
                Lengths::Fixed {
                    prompt_tokens: *context,
                    max_tokens: *max_tokens,
                    is_warm: *cache == CacheMode::Warm,
                },
                Pace::Streams(*streams),
            ),
            Kind::Streams(mix, streams) => (classes(mix), Pace::Streams(*streams)),
            Kind::Rate(mix, rate, gaps) => (classes(mix), Pace::Rate(*rate, *gaps)),
            Kind::Stages(mix, stages) => (classes(mix), Pace::Stages(stages.clone())),
            Kind::Replay(rows) => (Lengths::Rows(rows.clone()), Pace::Recorded),
            Kind::Search(..) | Kind::Grid(..) => {
                unreachable!("it is judged by the loads that it names")
            }
        };
        Self {
            lengths,
            pace,
            has_pauses: true,
        }
    }

    pub(super) fn without_pauses(self) -> Self {
        Self {
            has_pauses: false,
            ..self
        }
    }
}

/// A session at one of its turns.
struct Talk {
    session: Session,
    turn: usize,
    /// The tokens of the turns before.
    history: u32,
}

pub(super) struct Client {
    servers: Servers,
    traffic: Traffic,
    seed: u64,
    record: Record,
    /// By the servers' numbers.
    open: Vec<Option<Box<(Talk, Reply)>>>,
    open_count: usize,
    due: BTreeMap<(u64, u64), Talk>,
    arrivals: Box<dyn Iterator<Item = u64>>,
    most_sessions: u64,
    ended: f64,
}

impl Client {
    pub(super) fn new(deployment: &Deployment, traffic: Traffic, slo: Option<Slo>) -> Self {
        Self {
            servers: Servers::new(deployment),
            traffic,
            seed: fastrand::u64(..),
            record: Record::new(slo),
            open: Vec::new(),
            open_count: 0,
            due: BTreeMap::new(),
            arrivals: Box::new(std::iter::empty()),
            most_sessions: u64::MAX,
            ended: 0.0,
        }
    }

    fn streams(&self) -> u64 {
        match self.traffic.pace {
            Pace::Streams(streams) => streams.into(),
            Pace::Rate(..) | Pace::Stages(_) | Pace::Recorded => 0,
        }
    }

    /// Sends each warm stream's prompt once.
    pub(super) fn prime(&mut self) {
        self.most_sessions = self.streams();
        self.begin(|session| session.turns[0].max_tokens = 1);
        self.finish();
        self.most_sessions = u64::MAX;
    }

    /// From the first send to the last token.
    pub(super) fn whole_run(mut self, sessions: u64) -> Truth {
        self.most_sessions = sessions;
        let start = self.servers.now;
        self.record.window = start..NEVER;
        self.begin(|_| {});
        self.finish();
        self.record.window.end = self.record.last_token;
        if let Lengths::Rows(rows) = &self.traffic.lengths {
            self.record.offered = rows.last().map(|last| (rows.len() - 1) as f64 / last.at_s);
        }
        self.record.truth()
    }

    /// The rates within the stages, and the times of every request that was sent in them.
    pub(super) fn stages(mut self, length_s: u64) -> Truth {
        let start = self.servers.now;
        self.record.window = start..NEVER;
        self.record.last_send = Some(start + length_s * SECOND);
        self.begin(|_| {});
        self.finish();
        self.record.window.end = start + length_s * SECOND;
        self.record.truth()
    }

    /// Of streams that start together, and of every request that is open in the window.
    pub(super) fn window(mut self, warmup_s: f64, length_s: f64) -> Truth {
        let at = |seconds: f64| self.servers.now + (seconds * 1e9) as u64;
        let window: Range<u64> = at(warmup_s)..at(warmup_s + length_s);
        self.record.window = window.clone();
        self.record.sees_only_the_window = true;
        self.begin(|_| {});
        self.run_until(window.end);
        for open in self.open.iter().flatten() {
            self.record.add_unfinished(&open.1);
        }
        self.record.truth()
    }

    /// A closed loop's streams begin spread over a request, as users who come one by one would.
    pub(super) fn steady_state(mut self, least_s: f64, least_requests: f64) -> Truth {
        let streams = self.streams();
        self.begin(|session| {
            let first = &mut session.turns[0];
            first.max_tokens =
                (u64::from(first.max_tokens) * (session.index + 1)).div_ceil(streams) as u32;
        });
        let requests = least_requests.max(LEAST_REQUESTS_A_STREAM * streams as f64);
        self.run_for(
            WARMUP_SHARE * least_s,
            (WARMUP_SHARE * requests).max(WARMUP_REQUESTS_A_STREAM * streams as f64),
        );

        self.record.window = self.servers.now..NEVER;
        let open_before = self.open_count;
        let ended_before = self.ended;
        self.run_for(least_s, requests);
        self.record.window.end = self.servers.now;
        let mut truth = self.record.truth();
        truth.backlog_share =
            (self.open_count as f64 - open_before as f64) / (self.ended - ended_before).max(1.0);
        truth
    }

    fn run_for(&mut self, least_s: f64, requests: f64) {
        let is_faulty = matches!(
            self.servers.deployment.fault,
            Some(Fault::Drift | Fault::Hang | Fault::Stall)
        );
        let start = self.servers.now;
        let end = start
            + if is_faulty {
                LONGEST_FAULTY_RUN
            } else {
                LONGEST_RUN
            };
        let enough = self.ended + requests;
        while (seconds(self.servers.now - start) < least_s || self.ended < enough)
            && self.servers.now < end
        {
            self.run_until(self.servers.now + SECOND);
        }
    }

    fn finish(&mut self) {
        let mut last_ended = (self.ended, self.servers.now);
        while (self.open_count > 0 || !self.due.is_empty())
            && self.servers.now < last_ended.1 + LONGEST_FAULTY_RUN
        {
            self.run_until(self.servers.now + SECOND);
            if self.ended > last_ended.0 {
                last_ended = (self.ended, self.servers.now);
            }
        }
    }

    /// `change` is for each stream's first session.
    fn begin(&mut self, change: impl Fn(&mut Session)) {
        let start = self.servers.now;
        for index in 0..self.streams() {
            let mut session = self.session(index);
            change(&mut session);
            self.plan(start, session);
        }
        self.arrivals = match (self.traffic.pace.clone(), &self.traffic.lengths) {
            (Pace::Stages(stages), _) => {
                Box::new(self.thinned(&stages).into_iter().map(move |at| start + at))
            }
            (Pace::Rate(rate, gaps), _) => Box::new(
                schedule(rate / self.mean_turns(), gaps, self.seed).map(move |at| start + at),
            ),
            (Pace::Recorded, Lengths::Rows(rows)) => Box::new(
                rows.clone()
                    .into_iter()
                    .map(move |row| start + (row.at_s * 1e9) as u64),
            ),
            _ => return,
        };
        self.plan_arrival(0);
    }

    /// Poisson arrivals at the peak rate, each kept with the chance that the rate at its time
    /// gives.
    fn thinned(&self, stages: &Stages) -> Vec<u64> {
        let peak = stages.peak_rate();
        let rate_at = |at_s: f64| {
            let ramp = stages.ramps().find(|ramp| at_s < ramp.end_s().into())?;
            let part = (at_s - f64::from(ramp.start_s)) / f64::from(ramp.length_s);
            Some(ramp.from_rate + part * (ramp.to_rate - ramp.from_rate))
        };
        let at_the_peak = schedule(peak / self.mean_turns(), Gaps::POISSON, self.seed);
        let with_rates = at_the_peak.map_while(|at| Some((at, rate_at(seconds(at))?)));
        with_rates
            .filter(|(at, rate)| *at == 0 || fastrand::f64() * peak < *rate)
            .map(|(at, _)| at)
            .collect()
    }

    fn mean_turns(&self) -> f64 {
        const SAMPLE: u64 = 20_000;
        let Lengths::Mix(classes) = &self.traffic.lengths else {
            return 1.0;
        };
        if classes.iter().all(|class| class.think.is_none()) {
            return 1.0;
        }
        (0..SAMPLE)
            .map(|index| self.session(index).turns.len())
            .sum::<usize>() as f64
            / SAMPLE as f64
    }

    fn session(&self, index: u64) -> Session {
        let one_turn = |prompt_tokens, max_tokens| Session {
            index,
            turns: vec![Turn {
                prompt_tokens,
                max_tokens,
                ..Turn::default()
            }],
            ..Session::default()
        };
        match &self.traffic.lengths {
            Lengths::Fixed {
                prompt_tokens,
                max_tokens,
                ..
            } => one_turn(*prompt_tokens, *max_tokens),
            Lengths::Rows(rows) => {
                let row = rows[index as usize];
                Session {
                    group: row.group,
                    shared_tokens: row.shared_tokens,
                    ..one_turn(row.prompt_tokens, row.max_tokens)
                }
            }
            Lengths::Mix(classes) => {
                let range = PromptRange {
                    least: 0,
                    most: Some(self.servers.deployment.engine.max_context),
                };
                draw_session(classes, range, self.seed, index).session
            }
        }
    }

    fn plan(&mut self, at: u64, session: Session) {
        if session.index < self.most_sessions {
            self.due.insert(
                (at, session.index),
                Talk {
                    session,
                    turn: 0,
                    history: 0,
                },
            );
        }
    }

    fn plan_arrival(&mut self, index: u64) {
        if let Some(at) = self.arrivals.next() {
            self.plan(at, self.session(index));
        }
    }

    fn run_until(&mut self, until: u64) {
        let mut news = Vec::new();
        loop {
            let next_due = self.due.first_key_value().map_or(NEVER, |((at, _), _)| *at);
            if self.servers.advance(next_due.min(until), &mut news) {
                for (number, news) in news.drain(..) {
                    self.hear(number, news);
                }
            } else if next_due <= until
                && let Some((_, talk)) = self.due.pop_first()
            {
                self.send(talk);
            } else {
                return;
            }
        }
    }

    fn send(&mut self, talk: Talk) {
        let session = &talk.session;
        let turn = &session.turns[talk.turn];
        let streams = self.streams();
        let lane = session.index.checked_rem(streams).unwrap_or(session.index);
        let is_warm = matches!(self.traffic.lengths, Lengths::Fixed { is_warm: true, .. });
        let ask = Ask {
            class: 0,
            connection: lane,
            prompt_tokens: self
                .servers
                .deployment
                .service
                .prompt_tokens(talk.history + turn.prompt_tokens),
            max_tokens: turn.max_tokens,
            shared_text: mix(&[self.seed, session.group, 0]),
            shared_tokens: session.shared_tokens,
            own_text: mix(&[self.seed, if is_warm { lane } else { session.index }]),
            recurs: is_warm || session.turns.len() > 1,
        };
        self.servers
            .send(lane as usize % self.servers.deployment.urls(), ask);
        if streams == 0 && talk.turn == 0 {
            self.plan_arrival(session.index + 1);
        }
        self.open
            .push(Some(Box::new((talk, Reply::sent_at(self.servers.now)))));
        self.open_count += 1;
    }

    fn hear(&mut self, number: usize, news: News) {
        let now = self.servers.now;
        if let News::Chunk(chunk) = news
            && let Some(open) = &mut self.open[number]
        {
            self.record.add_chunk(&mut open.1, chunk, now);
            if !chunk.is_last {
                return;
            }
        }
        let Some(open) = self.open[number].take() else {
            return;
        };
        let (mut talk, reply) = *open;
        let is_complete = matches!(news, News::Chunk(_));
        self.record.add_end(&reply, is_complete, now);
        self.open_count -= 1;
        self.ended += 1.0;

        let last = talk.session.turns[talk.turn].clone();
        talk.history += last.prompt_tokens + last.max_tokens;
        talk.turn += 1;
        if is_complete && let Some(next) = talk.session.turns.get(talk.turn) {
            let pause = if self.traffic.has_pauses {
                next.think_ns
            } else {
                0
            };
            if self.record.last_send.is_none_or(|last| now + pause < last) {
                self.due.insert((now + pause, talk.session.index), talk);
            }
        } else if self.streams() > 0 {
            let pause = if is_complete { 0 } else { BACKOFF };
            self.plan(
                now + pause,
                self.session(talk.session.index + self.streams()),
            );
        }
    }
}
