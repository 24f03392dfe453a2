//! The mean lengths of a mix's or a file's sessions.

use tokenswarm_common::mix::Class;
use tokenswarm_common::traffic::{PromptRange, Session, draw_session};

/// A mix's means come from this many of its sessions, which puts them within about 1%.
const SAMPLE: u64 = 20_000;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Means {
    sessions: u64,
    turns: u64,
    prompt_tokens: u64,
    max_tokens: u64,
    fitted: u64,
    /// Of any session, over all its messages.
    pub(crate) longest_prompt: u32,
}

impl Means {
    pub(crate) fn of_mix(classes: &[Class], range: PromptRange, seed: u64) -> Self {
        let mut means = Self::default();
        for index in 0..SAMPLE {
            let drawn = draw_session(classes, range, seed, index);
            means.add(&drawn.session);
            means.fitted += u64::from(drawn.was_fitted);
        }
        means
    }

    pub(super) fn add(&mut self, session: &Session) {
        let first = session.turns[0];
        self.sessions += 1;
        self.turns += session.turns.len() as u64;
        self.prompt_tokens += u64::from(first.prompt_tokens);
        self.max_tokens += u64::from(first.max_tokens);
        self.longest_prompt = self
            .longest_prompt
            .max(session.turns.iter().map(|turn| turn.prompt_tokens).sum());
    }

    fn mean(&self, sum: u64) -> f64 {
        sum as f64 / self.sessions.max(1) as f64
    }

    pub(crate) fn turns(&self) -> f64 {
        self.mean(self.turns)
    }

    /// Of the first turn.
    pub(super) fn prompt_tokens(&self) -> f64 {
        self.mean(self.prompt_tokens)
    }

    /// Of the first turn.
    pub(super) fn max_tokens(&self) -> f64 {
        self.mean(self.max_tokens)
    }

    /// The share of sessions that had to be changed to fit the limits.
    pub(super) fn fitted_share(&self) -> f64 {
        self.mean(self.fitted)
    }
}
