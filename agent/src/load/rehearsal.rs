//! An agent's sessions, rules and statistics, without its sockets and its clock. The trial drives
//! them on a virtual one.

use std::ops::Range;
use std::sync::LazyLock;

use tokenswarm_common::cause::Failure;
use tokenswarm_common::protocol::{Recipe, Slot, Target, Window};
use tokenswarm_common::seed::mix;
use tokenswarm_common::tally::Interval;
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::SECOND;

pub use super::backoff::{AFTER_A_FAILED_STEP, Backoff};
use super::cap::{Cap, Due};
use super::checkpoint::{self, Checkpoint};
use super::feed::MOST_WAITING_BYTES;
use super::open_request::OpenRequest;
use super::thread_stats::{Read, ThreadStats};
use super::timeout::Timeout;
use crate::api::{Delta, Usage};
use crate::prompt::factory::RequestFactory;
use crate::prompt::job::Asked;
use crate::prompt::layout::Layout;
use crate::reply::{Batch, Expected, Output};

/// A token is four of these, at random.
static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    std::iter::repeat_with(|| rng.alphanumeric())
        .take(2 * KINDS)
        .collect()
});
const KINDS: usize = 1200;

/// `S` is what the caller keeps of a session that waits for the cap.
pub struct Books<S> {
    cap: Cap<S>,
    factory: RequestFactory,
    stats: ThreadStats,
    target: Target,
    recipe: Recipe,
}

/// One request of a session, as the agent would send it.
#[derive(Clone, Copy)]
pub struct Turn {
    asked: Asked,
    /// The pause before it.
    pub think_ns: u64,
}

impl Turn {
    pub fn prompt_tokens(&self) -> u32 {
        self.asked.prompt_tokens
    }

    pub fn max_tokens(&self) -> u32 {
        self.asked.max_tokens
    }
}

/// One play of an agent's session. No reply is sent back in it.
pub struct Play(Layout);

impl Play {
    pub fn session(&self) -> &Session {
        &self.0.session
    }

    pub fn turn(&mut self, place: usize) -> Turn {
        Turn {
            asked: self.0.ask(place),
            think_ns: self.0.step(place).pause_ns,
        }
    }
}

/// A request that has been sent.
pub struct Request {
    open: OpenRequest,
    output: Output,
}

impl Request {
    /// As its reply's header would.
    pub fn name_worker(&mut self, name: String) {
        self.output.worker = Some(name);
    }
}

/// A chunk's usage.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub prompt: Option<u64>,
    pub output: Option<u64>,
    pub cached: Option<u64>,
}

/// What a chunk shows, of so many tokens.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Reasoning(u32),
    Answer(u32),
    /// One token again and again.
    Garbage,
    Nothing,
}

impl<S> Books<S> {
    pub fn new(recipe: &Recipe, slots: &[Slot], target: &Target) -> Self {
        Self {
            cap: Cap::new(
                slots.iter().map(|slot| slot.in_flight).sum(),
                MOST_WAITING_BYTES,
            ),
            target: target.clone(),
            recipe: recipe.clone(),
            factory: RequestFactory::new(recipe, slots.len() as u32),
            stats: ThreadStats::new(recipe),
        }
    }

    /// One that is no file's.
    pub fn session(&self, index: u64) -> Session {
        self.factory.session(self.factory.place_of(index))
    }

    pub fn turns(&self, session: &Session) -> Vec<Turn> {
        let asked = self.factory.first_turn(session);
        let mut turns = vec![Turn { asked, think_ns: 0 }];
        for (turn, asked) in self.factory.later_turns(session) {
            turns.push(Turn {
                asked,
                think_ns: turn.think_ns,
            });
        }
        turns
    }

    pub fn play(&self, session: Session) -> Play {
        Play(Layout::new(session, &self.recipe, true))
    }

    pub fn set_window(&mut self, window: Window) {
        self.stats.set_window(window);
    }

    pub fn window(&self) -> Range<u64> {
        self.stats.window.clone()
    }

    /// Gives an open loop's session back if there is room for it now.
    pub fn admit(&mut self, session: S, first: Turn, replica: u32, now: u64) -> Option<S> {
        let request = OpenRequest {
            replica,
            asked: first.asked,
            planned: Some(now),
            ..OpenRequest::default()
        };
        self.cap.admit(
            Due {
                session,
                request,
                bytes: 0,
            },
            &mut self.stats,
            now,
        )
    }

    /// Ends an open loop's session, and gives the one that takes its place.
    pub fn release(&mut self, now: u64) -> Option<S> {
        self.cap.release(&mut self.stats, now)
    }

    /// Gives up the sessions that have waited too long, and returns when the others were planned.
    pub fn still_waiting(&mut self, now: u64) -> Vec<u64> {
        self.cap.give_up_overdue(&mut self.stats, now);
        self.cap.waiting().map(|request| request.origin()).collect()
    }

    pub fn send(&mut self, turn: Turn, slot: Slot, planned: Option<u64>, at: u64) -> Request {
        Request {
            open: OpenRequest {
                replica: slot.replica,
                stream: slot.number,
                asked: turn.asked,
                planned,
                sent: at,
                ..OpenRequest::default()
            },
            output: Output::expecting(Expected::of(&self.target, turn.max_tokens())),
        }
    }

    pub fn chunk(&mut self, request: &mut Request, shown: Shown, counted: Counted, at: u64) {
        let text = |tokens: u32| {
            let start = mix(&[at, request.output.units]) as usize % KINDS;
            &TEXT[start..][..(4 * tokens as usize).min(TEXT.len() - KINDS)]
        };
        let delta = Delta {
            // A piece of a tool call is an answer that isn't searched for thinking.
            tool_call: match shown {
                Shown::Answer(tokens) => Some(text(tokens)),
                Shown::Garbage => Some("!!!!"),
                _ => None,
            },
            reasoning: match shown {
                Shown::Reasoning(tokens) => text(tokens).into(),
                _ => "".into(),
            },
            usage: Usage {
                prompt: counted.prompt,
                output: counted.output,
                cached: counted.cached,
                ..Usage::default()
            },
            ..Delta::default()
        };
        let mut batch = Batch::default();
        if request.output.is_whole {
            request.output.add_whole(&delta, at, &mut batch);
        } else {
            request.output.add(&delta, at, &mut batch);
        }
        if batch.chunks > 0 {
            let read = Read {
                batch,
                at,
                is_counted: request.output.is_counted,
                is_stamped: true,
                lag: 0,
            };
            self.stats.read(&mut request.open, &read);
        }
    }

    /// When it is no longer waited for, unless a token comes.
    pub fn deadline(&self, request: &Request) -> u64 {
        Timeout(self.recipe.timeout).deadline(&request.open, &self.stats)
    }

    /// For a request past its deadline. None if it is given up, and hasn't failed.
    pub fn time_out(&self, request: &Request, now: u64) -> Option<Failure> {
        Timeout(self.recipe.timeout).failure(&request.open, &request.output, &self.stats, now)
    }

    /// Without an outcome, it was cut off.
    pub fn close(&mut self, mut request: Request, outcome: Option<Result<(), Failure>>, at: u64) {
        if let Some(outcome) = outcome {
            request.output.end(outcome);
        }
        self.stats.close(&request.open, &request.output, at);
    }

    /// What these open requests would add if the attempt stopped at the end of this second. None
    /// unless that is a checkpoint.
    pub fn if_stopped<'a>(
        &self,
        open: impl Iterator<Item = &'a Request>,
        second: u64,
    ) -> Option<Interval> {
        let at = second * SECOND;
        if !checkpoint::is_due(second, &self.stats.window) {
            return None;
        }
        let sent = open
            .map(|request| (request.open, request.output.without_text()))
            .collect();
        Some(
            Checkpoint {
                stats: self.stats.stopping_at(at),
                sent,
                waiting: self.cap.waiting().collect(),
                at,
            }
            .count(),
        )
    }

    /// All that was measured since the last call.
    pub fn take(&mut self) -> Interval {
        Interval {
            sessions_begun: self.cap.sessions_begun,
            sessions_ended: self.cap.sessions_ended,
            ..self.stats.take()
        }
    }
}
