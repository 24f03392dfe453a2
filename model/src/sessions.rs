//! Coding agents' sessions as a workload.

use std::collections::HashMap;

use tokenswarm_common::sessions::Step;

use crate::texts::NO_TEXT;
use crate::traffic::{Turn, Workload};

impl Workload {
    pub fn of_sessions(sessions: Vec<Vec<Step>>) -> Self {
        let mut workload = Self::default();
        let mut common = HashMap::new();
        for steps in &sessions {
            let start = workload.turns.len();
            // By text, the step that has its end so far.
            let mut tips = HashMap::new();
            for (place, step) in steps.iter().enumerate() {
                let base = step
                    .base
                    .map(|base| (base as usize, workload.turns[start + base as usize]));
                let mut turn = Turn {
                    reusable: step.shared_tokens as f32,
                    pause_ms: step.pause_ns as f32 / 1e6,
                    ..Turn::new(step.prompt_tokens.max(1) as f32, step.max_tokens)
                };
                turn.known = turn.prompt;
                turn.text = match base {
                    Some((base_place, base))
                        if step.continues && tips.get(&base.text) == Some(&base_place) =>
                    {
                        // It holds the server's own reply, if it has room for that.
                        let quoted = base.prompt + base.output as f32;
                        if quoted < turn.prompt {
                            workload.turns[start + base_place].known = quoted;
                            turn.reusable = quoted;
                        }
                        base.text
                    }
                    Some((_, base)) => {
                        let holder = workload.texts.holder(base.text, step.shared_tokens);
                        workload.texts.add(holder, step.shared_tokens, false)
                    }
                    None => {
                        let (mut parent, mut fork) = (NO_TEXT, 0);
                        for text in &step.common {
                            parent = *common
                                .entry(text.name)
                                .or_insert_with(|| workload.texts.add(parent, fork, true));
                            fork = text.end_tokens;
                        }
                        workload.texts.add(parent, fork, false)
                    }
                };
                tips.insert(turn.text, place);
                workload.turns.push(turn);
            }
            workload
                .sessions
                .push(start as u32..workload.turns.len() as u32);
        }
        workload.steps = sessions.into();
        workload
    }
}
