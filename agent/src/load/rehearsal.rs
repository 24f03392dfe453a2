//! An agent's sessions and statistics, without its sockets and its clock. The trial drives them on
//! a virtual one.

use std::ops::Range;

use tokenswarm_common::cause::Failure;
use tokenswarm_common::protocol::{Recipe, Target, Window};
use tokenswarm_common::seed::mix;
use tokenswarm_common::tally::Interval;
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::SECOND;

use super::checkpoint::{self, Checkpoint};
use super::open_request::OpenRequest;
use super::thread_stats::{Read, ThreadStats};
use crate::api::{Delta, Usage};
use crate::prompt::factory::RequestFactory;
use crate::prompt::job::Asked;
use crate::prompt::layout::Layout;
use crate::reply::{Batch, Expected, Output};

/// Reasoning is made of these, at random.
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";

pub struct Books {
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

/// A chunk's usage.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub prompt: Option<u64>,
    pub output: Option<u64>,
    pub cached: Option<u64>,
}

/// What a chunk shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Reasoning,
    Answer,
    Nothing,
}

impl Books {
    pub fn new(recipe: &Recipe, fleet_slots: u32, target: &Target) -> Self {
        Self {
            target: target.clone(),
            recipe: recipe.clone(),
            factory: RequestFactory::new(recipe, fleet_slots),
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

    /// An open loop's request is sent when it was planned.
    pub fn send(&mut self, turn: Turn, replica: u32, at: u64, is_planned: bool) -> Request {
        Request {
            open: OpenRequest {
                replica,
                asked: turn.asked,
                planned: is_planned.then_some(at),
                sent: at,
                ..OpenRequest::default()
            },
            output: Output::expecting(Expected::of(&self.target, turn.max_tokens())),
        }
    }

    pub fn chunk(&mut self, request: &mut Request, shown: Shown, counted: Counted, at: u64) {
        let letter = mix(&[at]) as usize % LETTERS.len();
        let delta = Delta {
            // A piece of a tool call is an answer without any text, which could be taken for a
            // loop.
            tool_call: (shown == Shown::Answer).then_some(""),
            reasoning: if shown == Shown::Reasoning {
                LETTERS[letter..=letter].into()
            } else {
                "".into()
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

    /// When an open loop stops waiting for its first token.
    pub fn give_up_at(&self, request: &Request) -> u64 {
        self.stats.give_up_at(&request.open)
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
                waiting: Vec::new(),
                at,
            }
            .count(),
        )
    }

    /// All that was measured since the last call.
    pub fn take(&mut self) -> Interval {
        self.stats.take()
    }
}
