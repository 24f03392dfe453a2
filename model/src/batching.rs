//! Continuous batching on one replica. Steps in which nothing arrives or ends are taken all at once,
//! so a load costs by its requests and not by its tokens. Times are milliseconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::cache::Cache;
use crate::server::{Caching, Server, Term};
use crate::texts::{Segment, Texts};
use crate::traffic::Turn;

/// One request's course.
#[derive(Clone, Copy, Default)]
pub(crate) struct Served {
    pub(crate) session: usize,
    /// Its place in that session.
    pub(crate) place: usize,
    /// How often the workload's sessions had all been sent before.
    pub(crate) lap: u32,
    pub(crate) turn: Turn,
    pub(crate) sent: f64,
    pub(crate) first_token: f64,
    pub(crate) last_token: f64,
    /// Its wait that no step explains.
    pub(crate) overhead: f64,
    /// The requests that were decoding as it ended, and their contexts.
    pub(crate) batch: f64,
    pub(crate) context: f64,
    /// Of its prompt.
    pub(crate) cached: f64,
    /// The KV tokens that are set aside for it alone.
    pub(crate) room: f64,
    /// Its replica would have refused it. It is served all the same, which is the safe side for the others.
    pub(crate) is_shed: bool,
}

/// What all replicas share.
pub(crate) struct Floor<'a> {
    pub(crate) server: &'a Server,
    pub(crate) texts: &'a Texts,
    /// The share of its free room in which a cache keeps what nothing uses.
    pub(crate) memory: f64,
    /// Replicas know a request by its place in this.
    pub(crate) requests: Vec<Served>,
    pub(crate) segments: Vec<Segment>,
}

impl Floor<'_> {
    /// Puts the texts of a request's first tokens into `segments`, and gives the number of the others.
    pub(crate) fn cut(&mut self, request: usize, tokens: f64) -> f64 {
        let Served { turn, lap, .. } = self.requests[request];
        let known = tokens.min(turn.known.into());
        self.segments.clear();
        self.segments
            .extend(self.texts.segments(turn.text, lap, known));
        tokens - known
    }
}

#[derive(Default)]
pub(crate) struct Replica {
    /// When its steps under way began, if they only decode. Otherwise when they end.
    now: f64,
    /// Those that only decode.
    steps_under_way: u64,
    /// When it has next to be told the time. None if it is idle.
    pub(crate) due: Option<f64>,
    waiting: VecDeque<usize>,
    /// With the tokens that each has computed.
    prefilling: VecDeque<(usize, f64)>,
    /// By the step in which each ends.
    decoding: BinaryHeap<Reverse<(u64, usize)>>,
    steps: u64,
    /// Of those that decode.
    context: f64,
    /// The KV tokens that are set aside for those that run, beside their texts.
    held: f64,
    cache: Cache,
}

impl Replica {
    /// It is looked at when the step under way has ended.
    pub(crate) fn arrive(&mut self, request: usize, at: f64, server: &Server) {
        self.waiting.push_back(request);
        if self.due.is_none() {
            (self.now, self.due) = (at, Some(at));
        } else if self.steps_under_way > 1 {
            let (first_ms, growth_ms) = self.pace(server);
            let left_ms = at - self.now;
            let until_then =
                2.0 * left_ms / (first_ms + (first_ms.powi(2) + 2.0 * growth_ms * left_ms).sqrt());
            self.decode(
                self.steps_under_way.min((until_then.ceil() as u64).max(1)),
                server,
            );
        }
    }

    /// Ends the steps under way, with the requests that end in them.
    pub(crate) fn end_steps(&mut self, floor: &mut Floor, ended: &mut Vec<usize>) {
        self.now = self.due.take().unwrap_or(self.now);
        let steps = std::mem::take(&mut self.steps_under_way);
        self.count_steps(steps);
        let (batch, context) = (self.decoding.len() as f64, self.context);
        while let Some(Reverse((end, place))) = self.decoding.peek().copied()
            && end <= self.steps
        {
            self.decoding.pop();
            let request = &mut floor.requests[place];
            (request.last_token, request.batch, request.context) = (self.now, batch, context);
            let tokens = request.turn.prompt() + f64::from(request.turn.output);
            self.context -= tokens;
            self.held -= request.room;
            if let Caching::Evicting { .. } = floor.server.caching {
                let others = floor.cut(place, tokens);
                self.cache.unpin(&floor.segments, others);
            }
            ended.push(place);
        }
    }

    pub(crate) fn begin_steps(&mut self, floor: &mut Floor) {
        self.admit(floor);
        if !self.prefilling.is_empty() {
            self.prefill(floor);
        } else if let Some(Reverse((first_end, _))) = self.decoding.peek() {
            self.decode(first_end - self.steps, floor.server);
        }
    }

    fn admit(&mut self, floor: &mut Floor) {
        let server = floor.server;
        while let Some(place) = self.waiting.front().copied() {
            let running = self.prefilling.len() + self.decoding.len();
            if running > 0 && running as f64 >= server.running {
                break;
            }
            let turn = floor.requests[place].turn;
            let (own, of_texts) = match server.caching {
                Caching::AsStated => (turn.prompt() - f64::from(turn.shared), 0.0),
                Caching::Off => (turn.prompt(), 0.0),
                Caching::Evicting { .. } => (
                    floor.cut(place, turn.prompt()),
                    self.cache.room_for(&floor.segments),
                ),
            };
            // A request holds half of its reply on average.
            let room = own + f64::from(turn.output) / 2.0;
            let in_use = self.held + self.cache.pinned;
            if running > 0 && in_use + of_texts + room > server.kv_tokens {
                break;
            }
            self.held += room;
            let cached = match server.caching {
                Caching::AsStated => turn.reusable.into(),
                Caching::Off => 0.0,
                Caching::Evicting { block, tokens } => {
                    self.cache.evict_to(floor.memory * (tokens - in_use));
                    (self.cache.pin(&floor.segments) / block).floor() * block
                }
            };
            let request = &mut floor.requests[place];
            (request.room, request.cached) = (room, cached.min(turn.prompt() - 1.0).max(0.0));
            self.waiting.pop_front();
            self.prefilling.push_back((place, request.cached));
        }
    }

    /// The next step's time, and how much longer each is than the last, by the tokens that it added.
    fn pace(&self, server: &Server) -> (f64, f64) {
        let streams = self.decoding.len() as f64;
        (
            server.decode_ms(streams, self.context),
            server.term(Term::Context) * streams,
        )
    }

    fn decode(&mut self, steps: u64, server: &Server) {
        let (first_ms, growth_ms) = self.pace(server);
        self.steps_under_way = steps;
        self.due =
            Some(self.now + steps as f64 * (first_ms + growth_ms * (steps - 1) as f64 / 2.0));
    }

    /// One step with prompts in it.
    fn prefill(&mut self, floor: &mut Floor) {
        let server = floor.server;
        let is_busy = !self.decoding.is_empty();
        let decodes = is_busy && !server.prefills_first;
        let step_ms = if is_busy { self.pace(server).0 } else { 0.0 };
        self.now += if decodes {
            step_ms
        } else {
            server.term(Term::PrefillStep)
        };
        let mut budget = server.budget;
        let mut finished = 0;
        for (place, computed) in &mut self.prefilling {
            let prompt = floor.requests[*place].turn.prompt();
            let to = prompt.min(*computed + budget);
            self.now += server.prefill_ms(*computed, to);
            budget -= to - *computed;
            *computed = to;
            if to < prompt {
                break;
            }
            self.now += server.term(Term::Request);
            finished += 1;
        }
        if decodes {
            self.count_steps(1);
        }
        for (place, prompt) in self.prefilling.drain(..finished) {
            let request = &mut floor.requests[place];
            request.first_token = self.now;
            request.overhead = server.term(Term::Admission) * step_ms;
            self.context += prompt + 1.0;
            self.decoding.push(Reverse((
                self.steps + u64::from(request.turn.output) - 1,
                place,
            )));
        }
        self.due = Some(self.now);
    }

    fn count_steps(&mut self, steps: u64) {
        self.steps += steps;
        self.context += (steps * self.decoding.len() as u64) as f64;
    }
}
