//! Continuous batching on one replica, from one event to the next. Steps in which nothing arrives
//! or ends are taken all at once, so a load costs by its requests and not by its tokens. Times are
//! milliseconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::server::{Server, Term};
use crate::traffic::{Turn, Workload};

/// When a load's sessions begin.
#[derive(Clone, Debug)]
pub(crate) enum Script {
    /// So many streams send so many sessions in all.
    Closed {
        streams: usize,
        sessions: usize,
        is_staggered: bool,
    },
    Open(Vec<f64>),
}

/// One request's course.
#[derive(Clone, Copy)]
pub(crate) struct Served {
    pub(crate) session: usize,
    turn_number: usize,
    pub(crate) turn: Turn,
    pub(crate) sent: f64,
    pub(crate) first_token: f64,
    pub(crate) last_token: f64,
    /// Its wait that no step explains.
    pub(crate) overhead: f64,
    /// The requests that were decoding as it ended, and their contexts.
    pub(crate) batch: f64,
    pub(crate) context: f64,
    computed: f64,
}

struct Replica<'a> {
    server: &'a Server,
    workload: &'a Workload,
    script: &'a Script,
    now: f64,
    requests: Vec<Served>,
    sessions_begun: usize,
    /// These hold places in `requests`. A time that isn't negative is ordered as its bits are.
    coming: BinaryHeap<Reverse<(u64, usize)>>,
    waiting: VecDeque<usize>,
    prefilling: VecDeque<usize>,
    /// By the step in which each ends.
    decoding: BinaryHeap<Reverse<(u64, usize)>>,
    steps: u64,
    /// Of those that decode.
    context: f64,
    /// The KV tokens that are set aside for those that run.
    held: f64,
}

/// Every request, once all have ended.
pub(crate) fn simulate(server: &Server, workload: &Workload, script: &Script) -> Vec<Served> {
    let mut replica = Replica {
        server,
        workload,
        script,
        now: 0.0,
        requests: Vec::new(),
        sessions_begun: 0,
        coming: BinaryHeap::new(),
        waiting: VecDeque::new(),
        prefilling: VecDeque::new(),
        decoding: BinaryHeap::new(),
        steps: 0,
        context: 0.0,
        held: 0.0,
    };
    match script {
        Script::Closed { streams, .. } => (0..*streams).for_each(|_| replica.begin_session(0.0)),
        Script::Open(times) => replica.begin_session(times[0]),
    }
    loop {
        replica.admit();
        if !replica.prefilling.is_empty() {
            replica.prefill();
        } else if !replica.decoding.is_empty() {
            replica.decode();
        } else if let Some(at) = replica.next_arrival() {
            replica.now = at;
        } else {
            return replica.requests;
        }
    }
}

/// A request holds half of its reply on average.
fn room_for(turn: Turn) -> f64 {
    turn.prompt - turn.shared + f64::from(turn.output) / 2.0
}

impl Replica<'_> {
    fn turns_of(&self, session: usize) -> &[Turn] {
        &self.workload.sessions[session % self.workload.sessions.len()]
    }

    fn begin_session(&mut self, at: f64) {
        let session = self.sessions_begun;
        self.sessions_begun += 1;
        let mut turn = self.turns_of(session)[0];
        if let Script::Closed {
            streams,
            is_staggered: true,
            ..
        } = *self.script
            && session < streams
        {
            turn.output = (turn.output as usize * (session + 1)).div_ceil(streams) as u32;
        }
        self.send(session, 0, turn, at);
    }

    fn send(&mut self, session: usize, turn_number: usize, turn: Turn, sent: f64) {
        let overhead = self.server.term(Term::RoundTrip);
        self.coming
            .push(Reverse(((sent + overhead).to_bits(), self.requests.len())));
        self.requests.push(Served {
            session,
            turn_number,
            turn,
            sent,
            first_token: 0.0,
            last_token: 0.0,
            overhead: 0.0,
            batch: 0.0,
            context: 0.0,
            computed: turn.reusable.min(turn.prompt - 1.0),
        });
    }

    fn next_arrival(&self) -> Option<f64> {
        self.coming
            .peek()
            .map(|Reverse((bits, _))| f64::from_bits(*bits))
    }

    fn admit(&mut self) {
        while self.next_arrival().is_some_and(|at| at <= self.now)
            && let Some(Reverse((_, place))) = self.coming.pop()
        {
            self.waiting.push_back(place);
            if let Script::Open(times) = self.script
                && self.requests[place].turn_number == 0
                && let Some(at) = times.get(self.sessions_begun)
            {
                self.begin_session(*at);
            }
        }
        while let Some(place) = self.waiting.front().copied() {
            let running = self.prefilling.len() + self.decoding.len();
            let room = room_for(self.requests[place].turn);
            if running > 0
                && (running as f64 >= self.server.running
                    || self.held + room > self.server.kv_tokens)
            {
                break;
            }
            self.held += room;
            self.waiting.pop_front();
            self.prefilling.push_back(place);
        }
    }

    fn step_ms(&self) -> f64 {
        self.server
            .decode_ms(self.decoding.len() as f64, self.context)
    }

    /// One step with prompts in it.
    fn prefill(&mut self) {
        let server = self.server;
        let is_busy = !self.decoding.is_empty();
        let decodes = is_busy && !server.prefills_first;
        let overhead = if is_busy {
            server.term(Term::Admission) * self.step_ms()
        } else {
            0.0
        };
        self.now += if decodes {
            self.step_ms()
        } else {
            server.term(Term::PrefillStep)
        };
        let mut budget = server.budget;
        let mut finished = 0;
        for place in &self.prefilling {
            let request = &mut self.requests[*place];
            let to = request.turn.prompt.min(request.computed + budget);
            self.now += server.prefill_ms(request.computed, to);
            budget -= to - request.computed;
            request.computed = to;
            if to < request.turn.prompt {
                break;
            }
            self.now += server.term(Term::Request);
            finished += 1;
        }
        if decodes {
            self.count_steps(1);
        }
        for place in self.prefilling.drain(..finished) {
            let request = &mut self.requests[place];
            request.first_token = self.now;
            request.overhead = overhead;
            self.context += request.turn.prompt + 1.0;
            self.decoding.push(Reverse((
                self.steps + u64::from(request.turn.output) - 1,
                place,
            )));
        }
        self.retire();
    }

    /// The steps until a request ends or arrives. Each is longer than the last, by the tokens that
    /// it added.
    fn decode(&mut self) {
        let Some(Reverse((first_end, _))) = self.decoding.peek() else {
            return;
        };
        let first_ms = self.step_ms();
        let growth_ms = self.server.term(Term::Context) * self.decoding.len() as f64;
        let mut steps = (first_end - self.steps) as f64;
        if let Some(at) = self.next_arrival() {
            let left_ms = at - self.now;
            let until_then =
                2.0 * left_ms / (first_ms + (first_ms.powi(2) + 2.0 * growth_ms * left_ms).sqrt());
            steps = steps.min(until_then.ceil().max(1.0));
        }
        self.now += steps * (first_ms + growth_ms * (steps - 1.0) / 2.0);
        self.count_steps(steps as u64);
        self.retire();
    }

    fn count_steps(&mut self, steps: u64) {
        self.steps += steps;
        self.context += (steps * self.decoding.len() as u64) as f64;
    }

    fn retire(&mut self) {
        let (batch, context) = (self.decoding.len() as f64, self.context);
        while let Some(Reverse((end, place))) = self.decoding.peek().copied()
            && end <= self.steps
        {
            self.decoding.pop();
            let request = &mut self.requests[place];
            (request.last_token, request.batch, request.context) = (self.now, batch, context);
            let Served {
                session,
                turn_number,
                turn,
                overhead,
                ..
            } = *request;
            self.context -= turn.prompt + f64::from(turn.output);
            self.held -= room_for(turn);
            let heard = self.now + overhead;
            if let Some(next) = self.turns_of(session).get(turn_number + 1).copied() {
                self.send(session, turn_number + 1, next, heard + next.pause_ms);
            } else if matches!(self.script, Script::Closed { sessions, .. } if self.sessions_begun < *sessions)
            {
                self.begin_session(heard);
            }
        }
    }
}
