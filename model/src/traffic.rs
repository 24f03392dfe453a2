//! The requests of a load, and when they are sent.

use std::sync::Arc;

use tokenswarm_common::mix::Class;
use tokenswarm_common::traffic::{Gaps, PromptRange, draw_session};
use tokenswarm_stats::mean;

/// So many sessions stand for a mix, and are sent again and again.
const SAMPLE: u64 = 4000;
const SEED: u64 = 1;

#[derive(Clone, Debug)]
pub enum Intensity {
    Streams(u32),
    /// Requests a second.
    Rate(f64, Gaps),
    /// A time in seconds for each session, in their order.
    Replay(Arc<[f64]>),
}

/// One request. Lengths are tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) prompt: f64,
    /// The part of the prompt that a prefix cache would have.
    pub(crate) reusable: f64,
    /// The part of that which other sessions share, and which takes no room of its own.
    pub(crate) shared: f64,
    pub(crate) output: u32,
    /// After the turn before.
    pub(crate) pause_ms: f64,
}

impl Turn {
    fn new(prompt: f64, output: u32) -> Self {
        Self {
            prompt,
            reusable: 0.0,
            shared: 0.0,
            output: output.max(1),
            pause_ms: 0.0,
        }
    }
}

/// Sessions, each of one turn or more. There is at least one.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) sessions: Vec<Vec<Turn>>,
    /// All have one size, which a table's rows only give as a mean.
    pub(crate) is_one_size: bool,
    /// Its text is the user's own.
    pub is_real_text: bool,
}

impl Workload {
    pub fn of_mix(classes: &[Class], limit: Option<u32>) -> Self {
        Self::drawn(classes, limit, SEED, SAMPLE)
    }

    /// The very sessions that a cell with this seed began with.
    pub(crate) fn drawn(classes: &[Class], limit: Option<u32>, seed: u64, count: u64) -> Self {
        let session = |index| {
            let drawn = draw_session(
                classes,
                PromptRange {
                    least: 0,
                    most: limit,
                },
                seed,
                index,
            )
            .session;
            let shared = f64::from(drawn.shared_tokens);
            let mut history = 0.0;
            let mut turns = Vec::new();
            for turn in &drawn.turns {
                let prompt = history + f64::from(turn.prompt_tokens);
                turns.push(Turn {
                    reusable: shared.max(history),
                    shared,
                    pause_ms: turn.think_ns as f64 / 1e6,
                    ..Turn::new(prompt, turn.max_tokens)
                });
                history = prompt + f64::from(turn.max_tokens);
            }
            turns
        };
        Self::of_sessions((0..count).map(session).collect())
    }

    /// Of prompts and outputs. None without any.
    pub fn of_lengths(lengths: impl IntoIterator<Item = (u32, u32)>) -> Option<Self> {
        let sessions: Vec<_> = lengths
            .into_iter()
            .map(|(prompt, output)| vec![Turn::new(prompt.into(), output)])
            .collect();
        (!sessions.is_empty()).then(|| Self::of_sessions(sessions))
    }

    pub(crate) fn one_size(prompt: f64, output: f64) -> Self {
        Self::of_sessions(vec![vec![Turn::new(prompt, output.round() as u32)]])
    }

    fn of_sessions(sessions: Vec<Vec<Turn>>) -> Self {
        let first = sessions[0][0];
        let is_one_size = sessions
            .iter()
            .flatten()
            .all(|turn| turn.prompt == first.prompt && turn.output == first.output);
        Self {
            sessions,
            is_one_size,
            is_real_text: false,
        }
    }

    /// With lengths drawn evenly within this share of its one size.
    pub(crate) fn spread(&self, share: f64) -> Self {
        const PAIRS: usize = 500;
        if !self.is_one_size || share == 0.0 {
            return self.clone();
        }
        let turn = self.sessions[0][0];
        let mut rng = fastrand::Rng::with_seed(SEED);
        let mut sessions = Vec::new();
        for _ in 0..PAIRS {
            let [longer, wordier] = [(); 2].map(|()| share * (2.0 * rng.f64() - 1.0));
            // Each has its opposite, so that even a few have the right mean.
            for sign in [1.0, -1.0] {
                let output = (f64::from(turn.output) * (1.0 + sign * wordier))
                    .round()
                    .max(1.0) as u32;
                sessions.push(vec![Turn {
                    prompt: turn.prompt * (1.0 + sign * longer),
                    output,
                    ..turn
                }]);
            }
        }
        Self {
            sessions,
            is_one_size: false,
            is_real_text: self.is_real_text,
        }
    }

    /// With its prompts and its outputs this many times as long.
    pub(crate) fn scaled(mut self, prompts: f64, outputs: f64) -> Self {
        for turn in self.sessions.iter_mut().flatten() {
            for tokens in [&mut turn.prompt, &mut turn.reusable, &mut turn.shared] {
                *tokens *= prompts;
            }
            turn.output = (f64::from(turn.output) * outputs).round().max(1.0) as u32;
        }
        self
    }

    /// So that its means are no less than these.
    pub fn at_least(self, prompt_tokens: f64, output_tokens: f64) -> Self {
        let prompts = (prompt_tokens / self.prompt_tokens()).max(1.0);
        let outputs = (output_tokens / self.output_tokens()).max(1.0);
        self.scaled(prompts, outputs)
    }

    /// With this share of each prompt cached, and no more.
    pub(crate) fn cached(mut self, share: f64) -> Self {
        for turn in self.sessions.iter_mut().flatten() {
            turn.reusable = share * turn.prompt;
            turn.shared = turn.shared.min(turn.reusable);
        }
        self
    }

    fn mean(&self, value: fn(&Turn) -> f64) -> f64 {
        mean(self.sessions.iter().flatten().map(value)).unwrap_or(0.0)
    }

    pub fn prompt_tokens(&self) -> f64 {
        self.mean(|turn| turn.prompt)
    }

    pub fn output_tokens(&self) -> f64 {
        self.mean(|turn| turn.output.into())
    }

    pub(crate) fn reusable_share(&self) -> f64 {
        self.mean(|turn| turn.reusable) / self.prompt_tokens()
    }

    pub(crate) fn turns(&self) -> f64 {
        self.sessions.iter().map(Vec::len).sum::<usize>() as f64 / self.sessions.len() as f64
    }

    /// All but one prompt in a hundred are no longer.
    pub(crate) fn long_prompt(&self) -> f64 {
        let mut prompts: Vec<_> = self
            .sessions
            .iter()
            .flatten()
            .map(|turn| turn.prompt)
            .collect();
        prompts.sort_by(f64::total_cmp);
        prompts[prompts.len() * 99 / 100]
    }
}
