//! An agent on the virtual clock. Its sessions, rules and books are the product's, and only the
//! sockets and the timers are stood in for.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_agent::rehearsal::{
    AFTER_A_FAILED_STEP, Backoff, Books, Counted, Play, Request, Shown, Turn,
};
use tokenswarm_common::cause::Failure;
use tokenswarm_common::protocol::{Recipe, Slot, Source, Window};
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::Waits;
use tokenswarm_common::tally::Interval;
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{SECOND, nanos};

use crate::servers::{Ask, Chunk, NEVER, News, Servers};
use crate::service::Service;
use crate::sessions;

/// A session that has begun, or is due.
struct Conversation {
    session: Session,
    turns: Vec<Turn>,
    next_turn: usize,
    /// When that turn is due.
    at: u64,
    /// In an open loop, it has come to the cap.
    is_admitted: bool,
    /// In a coding agent's session, the slot and the step that this is.
    step: Option<(usize, usize)>,
}

/// A coding agent's session that has begun.
struct Playing {
    play: Play,
    waits: Waits,
    steps_open: usize,
}

struct Flight {
    conversation: Conversation,
    request: Request,
    has_token: bool,
}

/// One attempt. Its times are since its start.
pub(crate) struct Agent {
    recipe: Recipe,
    slots: Vec<Slot>,
    books: Books<Conversation>,
    origin: u64,
    /// The server sends its usage only with a reply's end.
    counts_at_end: bool,
    service: Service,
    garbage_one_in: Option<usize>,
    /// An open loop's sessions after the one that is due, each with its time.
    schedule: Box<dyn Iterator<Item = (u64, Session)>>,
    /// By their times, their sessions' numbers and their steps.
    due: BTreeMap<(u64, u64, usize), Conversation>,
    /// By slot.
    plays: BTreeMap<usize, Playing>,
    /// By the servers' numbers, less `first_number`.
    flights: Vec<Option<Box<Flight>>>,
    first_number: usize,
    /// The flights before this one have all ended.
    oldest: usize,
    /// By slot, or in an open loop by session.
    served: BTreeSet<u64>,
    /// By slot.
    backoffs: Vec<Backoff>,
    sessions_planned: u64,
    /// No flight times out before this.
    next_deadline: u64,
    intervals: u32,
    pub(crate) is_cancelled: bool,
}

impl Agent {
    pub(crate) fn start(
        recipe: &Recipe,
        slots: &[Slot],
        rows: Box<dyn Iterator<Item = Session>>,
        servers: &Servers,
    ) -> Self {
        let most = recipe.sessions.map_or(usize::MAX, |count| count as usize);
        let schedule: Box<dyn Iterator<Item = _>> = match recipe
            .traffic()
            .and_then(|traffic| Some((traffic.schedule()?, traffic.clone())))
        {
            Some((schedule, traffic)) => {
                Box::new(schedule.take(most).zip(0..).map(move |(arrival, index)| {
                    (
                        arrival.at_ns,
                        arrival.session(traffic.classes(), traffic.range, traffic.seed, index),
                    )
                }))
            }
            None => Box::new(rows.map(|row| (row.at_ns, row))),
        };
        let mut agent = Self {
            recipe: recipe.clone(),
            slots: slots.to_vec(),
            books: Books::new(recipe, slots, &servers.deployment.service.target()),
            service: servers.deployment.service,
            garbage_one_in: servers.deployment.habits.garbage_one_in,
            origin: servers.now,
            counts_at_end: servers.deployment.counts_at_end(),
            schedule,
            due: BTreeMap::new(),
            plays: BTreeMap::new(),
            flights: Vec::new(),
            first_number: 0,
            oldest: 0,
            served: BTreeSet::new(),
            backoffs: vec![Backoff::default(); slots.len()],
            sessions_planned: 0,
            next_deadline: NEVER,
            intervals: 0,
            is_cancelled: false,
        };
        if agent.is_open() {
            agent.plan_arrival();
        } else if recipe
            .traffic()
            .is_some_and(|traffic| matches!(traffic.source, Source::Rows { .. }))
        {
            for slot in 0..slots.len() {
                agent.begin_play(slot, 0);
            }
        } else {
            for slot in 0..slots.len() {
                agent.plan(0, agent.books.session(slot as u64));
            }
        }
        agent
    }

    fn is_open(&self) -> bool {
        self.recipe.arrivals().is_some()
    }

    pub(crate) fn set_window(&mut self, window: Window) {
        self.books.set_window(window);
    }

    fn plan(&mut self, at: u64, session: Session) {
        if self
            .recipe
            .sessions
            .is_none_or(|count| session.index < count)
        {
            let turns = self.books.turns(&session);
            self.due.insert(
                (at, session.index, 0),
                Conversation {
                    session,
                    turns,
                    next_turn: 0,
                    is_admitted: false,
                    at,
                    step: None,
                },
            );
        }
    }

    fn begin_play(&mut self, slot: usize, now: u64) {
        while let Some((_, session)) = self.schedule.next() {
            let (waits, ready) = Waits::begin(&session.steps);
            if !ready.is_empty() {
                self.plays.insert(
                    slot,
                    Playing {
                        play: self.books.play(session),
                        waits,
                        steps_open: 0,
                    },
                );
                return self.plan_steps(slot, ready, now);
            }
            // A slot primes only its own session.
            if self.recipe.sessions.is_some() {
                return;
            }
        }
    }

    fn plan_steps(&mut self, slot: usize, ready: Vec<usize>, now: u64) {
        let Some(playing) = self.plays.get_mut(&slot) else {
            return;
        };
        for place in ready {
            let turn = playing.play.turn(place);
            let session = Session {
                index: playing.play.session().index,
                ..Session::default()
            };
            playing.steps_open += 1;
            self.due.insert(
                (now + turn.think_ns, session.index, place),
                Conversation {
                    session,
                    turns: vec![turn],
                    next_turn: 0,
                    is_admitted: false,
                    at: now + turn.think_ns,
                    step: Some((slot, place)),
                },
            );
        }
        if playing.steps_open == 0 && self.recipe.sessions.is_none() {
            self.begin_play(slot, now);
        }
    }

    fn plan_arrival(&mut self) {
        if let Some((at, row)) = self.schedule.next() {
            self.plan(at, row);
            self.sessions_planned += 1;
        }
    }

    /// Runs for a second, or to the load's end.
    pub(crate) fn next_interval(&mut self, servers: &mut Servers) -> Interval {
        let end = if self.is_open() {
            NEVER
        } else {
            self.closed_loops_end()
        };
        let until = end.min(u64::from(self.intervals + 1) * SECOND);
        let mut news = Vec::new();
        // The window may have changed, and the deadlines with it.
        self.time_out(servers);
        while !self.is_cancelled && !self.has_nothing_left() {
            let next_due = self
                .due
                .first_key_value()
                .map_or(NEVER, |((at, ..), _)| *at);
            let next = next_due.min(self.next_deadline);
            if servers.advance(self.origin + next.min(until), &mut news) {
                for (number, news) in news.drain(..) {
                    self.hear(number, news, servers.now - self.origin);
                }
            } else if next > until {
                break;
            } else if next == self.next_deadline {
                self.time_out(servers);
            } else if let Some((_, conversation)) = self.due.pop_first() {
                self.take_up(conversation, servers);
            }
        }

        let now = servers.now - self.origin;
        let is_last = self.is_cancelled || now >= end || self.is_over(now);
        if is_last {
            for place in self.oldest..self.flights.len() {
                self.cut(place, None, now, servers);
            }
        }
        self.intervals += 1;
        let open = self.flights[self.oldest..]
            .iter()
            .flatten()
            .map(|flight| &flight.request);
        let if_stopped = if self.recipe.checkpoints && !is_last {
            self.books.if_stopped(open, self.intervals.into())
        } else {
            None
        };
        Interval {
            index: self.intervals - 1,
            if_stopped: if_stopped.map(Box::new),
            last: is_last,
            slots_served: self.served.len() as u32,
            ..self.books.take()
        }
    }

    fn has_nothing_left(&self) -> bool {
        !self.is_open()
            && self.due.is_empty()
            && self.flights[self.oldest..].iter().all(Option::is_none)
    }

    fn closed_loops_end(&self) -> u64 {
        match self.books.window() {
            window if window.start == NEVER => self.recipe.deadline.map_or(NEVER, nanos),
            window => window.end,
        }
    }

    /// All is sent and answered, or an open loop's window is past and none of its requests is left.
    fn is_over(&mut self, now: u64) -> bool {
        let window = self.books.window();
        let flying = self.flights[self.oldest..]
            .iter()
            .flatten()
            .map(|flight| &flight.conversation);
        let mut times = flying
            .chain(self.due.values())
            .map(|conversation| conversation.at)
            .chain(self.books.still_waiting(now));
        if now < window.end {
            times.next().is_none()
        } else {
            !times.any(|at| window.contains(&at))
        }
    }

    fn slot_of(&self, conversation: &Conversation) -> usize {
        let own = conversation.session.index as usize % self.slots.len();
        conversation.step.map_or(own, |(slot, _)| slot)
    }

    /// An open loop's session must first find room under the cap.
    fn take_up(&mut self, mut conversation: Conversation, servers: &mut Servers) {
        if self.is_open() && !conversation.is_admitted {
            self.plan_arrival();
            conversation.is_admitted = true;
            let (first, at) = (conversation.turns[0], conversation.at);
            let replica = self.slots[self.slot_of(&conversation)].replica;
            if let Some(admitted) = self.books.admit(conversation, first, replica, at) {
                self.send(admitted, servers);
            }
        } else {
            self.send(conversation, servers);
        }
    }

    fn send(&mut self, conversation: Conversation, servers: &mut Servers) {
        let now = servers.now - self.origin;
        let session = &conversation.session;
        let turn = conversation.turns[conversation.next_turn];
        let slot = self.slots[self.slot_of(&conversation)];
        let prompts = &self.recipe.prompts;
        let own = prompts
            .cold_salt
            .map_or(slot.number.into(), |salt| mix(&[salt, session.index]));
        let ask = Ask {
            // An open loop's connections come and go.
            connection: mix(&[
                self.origin,
                if self.is_open() {
                    session.index
                } else {
                    slot.number.into()
                },
            ]),
            prompt_tokens: turn.prompt_tokens(),
            max_tokens: turn.max_tokens(),
            shared_text: mix(&[prompts.seed, session.group, 0]),
            shared_tokens: session.shared_tokens,
            class: session.class,
            own_text: mix(&[prompts.seed, own]),
            recurs: prompts.cold_salt.is_none() || conversation.turns.len() > 1,
        };
        let number = match conversation.step {
            Some((own_slot, place)) => {
                let played = self.plays[&own_slot].play.session();
                sessions::send(
                    servers,
                    slot.replica as usize,
                    &played.steps,
                    place,
                    turn.max_tokens(),
                    [ask.own_text, mix(&[prompts.seed, played.lap.into()])],
                )
            }
            None => servers.send(slot.replica as usize, ask),
        };
        if self.flights.is_empty() {
            self.first_number = number;
        }
        let planned = self.is_open().then_some(conversation.at);
        let mut request = self.books.send(turn, slot, planned, now);
        if let Some(name) = servers.worker_of(number) {
            request.name_worker(name);
        }
        self.next_deadline = self.next_deadline.min(self.books.deadline(&request));

        self.flights.push(Some(Box::new(Flight {
            conversation,
            request,
            has_token: false,
        })));
    }

    fn hear(&mut self, number: usize, news: News, now: u64) {
        let place = number - self.first_number;
        match news {
            News::Chunk(chunk) => {
                self.read(place, chunk, now);
                if chunk.is_last {
                    self.close(place, Some(Ok(())), now);
                }
            }
            News::Failure(cause) => self.close(
                place,
                Some(Err(Failure::new(cause, "as the fault has it"))),
                now,
            ),
        }
    }

    fn read(&mut self, place: usize, chunk: Chunk, now: u64) {
        if self.service.is_whole() && !chunk.is_last {
            return;
        }

        let is_open = self.is_open();
        let Some(flight) = &mut self.flights[place] else {
            return;
        };
        if !flight.has_token {
            let session = flight.conversation.session.index;
            self.served.insert(if is_open {
                session
            } else {
                session % self.slots.len() as u64
            });
        }
        flight.has_token = true;
        let usage = Counted {
            prompt: Some(chunk.prompt_tokens.into()),
            output: (!self.service.pools()).then_some(chunk.generated.into()),
            cached: None,
        };
        if self.service.is_whole() {
            let usage = Counted {
                cached: (!self.service.pools()).then_some(chunk.cached_tokens.into()),
                ..usage
            };
            let shown = if self.service.pools() {
                Shown::Nothing
            } else {
                Shown::Answer(chunk.tokens)
            };
            return self.books.chunk(&mut flight.request, shown, usage, now);
        }

        let shown = if self
            .garbage_one_in
            .is_some_and(|one_in| place.is_multiple_of(one_in))
        {
            Shown::Garbage
        } else if chunk.is_reasoning {
            Shown::Reasoning(chunk.tokens)
        } else {
            Shown::Answer(chunk.tokens)
        };
        let on_the_way = if self.counts_at_end {
            Counted::default()
        } else {
            usage
        };
        self.books
            .chunk(&mut flight.request, shown, on_the_way, now);
        if chunk.is_last {
            let usage = Counted {
                cached: Some(chunk.cached_tokens.into()),
                ..usage
            };
            self.books
                .chunk(&mut flight.request, Shown::Nothing, usage, now);
        }
    }

    fn time_out(&mut self, servers: &mut Servers) {
        let now = servers.now - self.origin;
        self.next_deadline = NEVER;
        while self.flights.get(self.oldest).is_some_and(Option::is_none) {
            self.oldest += 1;
        }
        for place in self.oldest..self.flights.len() {
            let Some(flight) = &self.flights[place] else {
                continue;
            };
            let deadline = self.books.deadline(&flight.request);
            if now >= deadline {
                let failure = self.books.time_out(&flight.request, now);
                self.cut(place, failure.map(Err), now, servers);
            } else {
                self.next_deadline = self.next_deadline.min(deadline);
            }
        }
    }

    fn cut(
        &mut self,
        place: usize,
        outcome: Option<Result<(), Failure>>,
        now: u64,
        servers: &mut Servers,
    ) {
        if self.flights[place].is_some() {
            servers.hang_up(self.first_number + place);
            self.close(place, outcome, now);
        }
    }

    /// Also plans what follows the request.
    fn close(&mut self, place: usize, outcome: Option<Result<(), Failure>>, now: u64) {
        let Some(flight) = self.flights[place].take() else {
            return;
        };
        let is_complete = matches!(outcome, Some(Ok(())));
        self.books.close(flight.request, outcome, now);

        let mut conversation = flight.conversation;
        if let Some((slot, place)) = conversation.step
            && let Some(playing) = self.plays.get_mut(&slot)
        {
            playing.steps_open -= 1;
            let ready = playing.waits.end(place);
            let pause = if is_complete {
                0
            } else {
                nanos(AFTER_A_FAILED_STEP)
            };
            return self.plan_steps(slot, ready, now + pause);
        }

        conversation.next_turn += 1;
        let session = conversation.session.index;
        if is_complete && let Some(turn) = conversation.turns.get(conversation.next_turn) {
            conversation.at = now + turn.think_ns;
            self.due.insert((conversation.at, session, 0), conversation);
        } else if self.is_open() {
            // At the load's end, those that wait are dropped uncounted.
            if !self.is_cancelled
                && let Some(next) = self.books.release(now)
            {
                self.due.insert((now, next.session.index, 0), next);
            }
        } else if self.recipe.last_send.is_none_or(|last| now < nanos(last)) {
            let slot = self.slot_of(&conversation);
            let pause = self.backoffs[slot].after(is_complete);
            self.plan(
                now + nanos(pause),
                self.books.session(session + self.slots.len() as u64),
            );
        }
    }
}
