//! Sessions like those of recorded coding agents. `docs/sessions.md` has the figures and their
//! sources.

use fastrand::Rng;
use tokenswarm_common::sessions::{CommonText, Step};
use tokenswarm_common::units::{grouped, percent};

/// They are the same in every run, as a file's would be.
const SESSIONS: usize = 500;
const SEED: u64 = 1;

/// A lognormal distribution, by its median and the deviation of its logarithm.
#[derive(Clone, Copy)]
struct Skewed {
    median: f64,
    spread: f64,
}

const TURNS: Skewed = Skewed {
    median: 30.0,
    spread: 0.8,
};
const MOST_TURNS: f64 = 200.0;
/// Tokens: the user's first message, a tool's result, and a reply.
const TASK: Skewed = Skewed {
    median: 3000.0,
    spread: 0.8,
};
const RESULT: Skewed = Skewed {
    median: 1200.0,
    spread: 1.4,
};
const REPLY: Skewed = Skewed {
    median: 280.0,
    spread: 0.9,
};
const MOST_RESULT: f64 = 40_000.0;
const MOST_REPLY: f64 = 6000.0;
const PAUSE_S: Skewed = Skewed {
    median: 5.0,
    spread: 1.2,
};

/// The system prompt with the tools, which every session has, and a sub-agent's.
const SYSTEM_TOKENS: f64 = 12_000.0;
const SUB_AGENT_SYSTEM_TOKENS: f64 = 8000.0;
/// A context that would pass this is replaced by a summary.
const COMPACTS_AT_TOKENS: f64 = 128_000.0;
const SUMMARY_TOKENS: f64 = 3000.0;
/// The share of turns that start sub-agents, and the most that one starts.
const FORK_SHARE: f64 = 0.03;
const MOST_SUB_AGENTS: u32 = 3;
const SUB_AGENT_TURNS: Skewed = Skewed {
    median: 10.0,
    spread: 0.5,
};

/// For a model with a smaller limit than this, all lengths shrink in proportion.
const LEAST_LIMIT: f64 = 65_536.0;
/// The rest of the limit is for the reply.
const PROMPT_SHARE_OF_LIMIT: f64 = 0.88;

/// With notes on what had to change to fit the model's limit.
pub(super) fn draw(limit: Option<u32>) -> (Vec<Vec<Step>>, Vec<String>) {
    let room = limit.map_or(f64::MAX, f64::from);
    let scale = (room / LEAST_LIMIT).min(1.0);
    let compacts_at = COMPACTS_AT_TOKENS.min(room / scale * PROMPT_SHARE_OF_LIMIT);
    let mut notes = Vec::new();
    if scale < 1.0 {
        notes.push(format!(
            "To fit the model, every length is {} of a real agent's.",
            percent(scale)
        ));
    }
    if compacts_at < COMPACTS_AT_TOKENS {
        notes.push(format!(
            "To fit the model, contexts are compacted at {} tokens, and not at {}.",
            grouped((compacts_at * scale) as u64),
            grouped(COMPACTS_AT_TOKENS as u64)
        ));
    }

    let mut drawing = Drawing {
        rng: Rng::with_seed(SEED),
        scale,
        compacts_at,
        steps: Vec::new(),
        streams: 0,
        is_first_session: true,
    };
    let session = |_| {
        drawing.streams = 0;
        drawing.stream(0, Vec::new());
        drawing.is_first_session = false;
        std::mem::take(&mut drawing.steps)
    };
    ((0..SESSIONS).map(session).collect(), notes)
}

struct Drawing {
    rng: Rng,
    scale: f64,
    compacts_at: f64,
    steps: Vec<Step>,
    streams: u32,
    is_first_session: bool,
}

impl Drawing {
    fn draw(&mut self, Skewed { median, spread }: Skewed) -> f64 {
        // By Box and Muller.
        let normal = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * self.rng.f64()).cos();
        median * (spread * normal).exp()
    }

    fn tokens(&self, unscaled: f64) -> u32 {
        (unscaled * self.scale).ceil() as u32
    }

    /// Adds the agent or a sub-agent, and gives the place of its last step.
    fn stream(&mut self, stream: u32, mut waits_for: Vec<u32>) -> u32 {
        let (system, turns) = if stream == 0 {
            (SYSTEM_TOKENS, TURNS)
        } else {
            (SUB_AGENT_SYSTEM_TOKENS, SUB_AGENT_TURNS)
        };
        let mut context = system + self.draw(TASK).min(MOST_RESULT);
        let mut previous = None;
        let mut place = 0;
        for _ in 0..self.draw(turns).clamp(1.0, MOST_TURNS) as u32 {
            let reply = self.draw(REPLY).min(MOST_REPLY);
            let pause_s = if self.steps.is_empty() {
                0.0
            } else {
                self.draw(PAUSE_S)
            };
            let mut step = Step {
                max_tokens: self.tokens(reply),
                waits_for,
                pause_ns: (pause_s * 1e9) as u64,
                stream,
                ..Step::default()
            };
            match previous {
                Some(base) if context <= self.compacts_at => {
                    step.base = Some(base);
                    step.continues = true;
                    step.shared_tokens = self.steps[base as usize].prompt_tokens;
                }
                _ => {
                    if previous.is_some() {
                        context = system + SUMMARY_TOKENS;
                    }
                    step.common = vec![CommonText {
                        name: (stream > 0).into(),
                        end_tokens: self.tokens(system),
                    }];
                    step.shared_tokens = if self.is_first_session {
                        0
                    } else {
                        self.tokens(system)
                    };
                }
            }
            step.prompt_tokens = self.tokens(context);
            place = self.steps.len() as u32;
            self.steps.push(step);

            previous = Some(place);
            context += reply + self.draw(RESULT).min(MOST_RESULT);
            waits_for = vec![place];
            if stream == 0 && self.rng.f64() < FORK_SHARE {
                for _ in 0..self.rng.u32(1..=MOST_SUB_AGENTS) {
                    self.streams += 1;
                    waits_for.push(self.stream(self.streams, vec![place]));
                }
            }
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawn_sessions_reuse_about_nine_tenths_and_fit_any_limit() {
        for limit in [2048, 32_768, 65_536, 262_144] {
            let (sessions, _) = draw(Some(limit));
            let steps = || sessions.iter().flatten();
            let sum =
                |tokens: fn(&Step) -> u32| steps().map(|step| f64::from(tokens(step))).sum::<f64>();
            let reusable = sum(|step| step.shared_tokens) / sum(|step| step.prompt_tokens);
            assert!((0.85..0.96).contains(&reusable), "{reusable}");
            assert!(steps().all(|step| step.prompt_tokens + step.max_tokens < limit * 98 / 100));
        }
    }
}
