//! A file's rows as a workload, with their times and the blocks that they share.

use std::sync::Arc;

use foldhash::HashMap;
use tokenswarm_common::seed::mix;

use crate::texts::NO_TEXT;
use crate::traffic::{Intensity, Turn, Workload};

/// A block is forgotten once so many others have come after it, or up to twice as many. No fleet's caches
/// hold those of a common size.
const REMEMBERED_BLOCKS: usize = 1_800_000;

/// One of a file's rows. Lengths are tokens.
pub struct Row<'a> {
    pub at_ns: Option<i64>,
    pub prompt: u32,
    pub output: u32,
    /// The ids of its prompt's first blocks.
    pub blocks: &'a [u64],
    /// Each with its message, its reply, and the nanoseconds before it.
    pub later_turns: Vec<(u32, u32, u64)>,
}

pub struct Trace {
    pub workload: Workload,
    /// Of its sessions, from the first. It is empty unless all have a time.
    pub(crate) times_s: Arc<[f64]>,
}

/// A trace while it is read. Until it is finished, what its prompts share is counted in blocks.
#[derive(Default)]
pub struct TraceReader {
    workload: Workload,
    times_ns: Vec<i64>,
    /// By the hash of a prompt up to a block, the text that has that block. The newer ones come first.
    holders: [HashMap<u64, u32>; 2],
    /// By text, where it ends so far.
    ends: Vec<u32>,
}

impl TraceReader {
    pub fn requests(&self) -> usize {
        self.workload.turns.len()
    }

    pub fn add(&mut self, row: Row) {
        let mut turn = Turn::new(row.prompt as f32, row.output);
        // Real text has no ids, and only it has later turns.
        if row.later_turns.is_empty() {
            self.follow(row.blocks, &mut turn);
        }
        self.workload.add_conversation(turn, row.later_turns);
        self.times_ns.extend(row.at_ns);
    }

    fn follow(&mut self, blocks: &[u64], turn: &mut Turn) {
        let mut hash = 0;
        let mut seen = 0;
        for (place, id) in (0..).zip(blocks) {
            hash = mix(&[hash, *id]);
            let known = if seen == place {
                self.holder(hash)
            } else {
                None
            };
            let is_last = place as usize + 1 == blocks.len();
            turn.text = match known {
                Some(text) => {
                    seen += 1;
                    text
                }
                // A last block is seldom whole, and a conversation's next turn goes on from the one before.
                None if is_last && place > seen => break,
                None if !is_last && self.ends.get(turn.text as usize) == Some(&place) => turn.text,
                None => self.workload.texts.add(turn.text, place, false),
            };
            if known.is_none() {
                self.ends.resize(self.workload.texts.0.len(), 0);
                self.ends[turn.text as usize] = place + 1;
                self.remember(hash, turn.text);
            }
            turn.known += 1.0;
        }
        turn.reusable = seen as f32;
    }

    fn holder(&mut self, hash: u64) -> Option<u32> {
        if let Some(text) = self.holders[0].get(&hash) {
            return Some(*text);
        }
        let text = *self.holders[1].get(&hash)?;
        self.remember(hash, text);
        Some(text)
    }

    fn remember(&mut self, hash: u64, text: u32) {
        if self.holders[0].len() >= REMEMBERED_BLOCKS {
            self.holders.swap(0, 1);
            self.holders[0].clear();
        }
        self.holders[0].insert(hash, text);
    }

    /// None without any row. A block has so many tokens, if the rows have ids.
    pub fn finish(self, block_tokens: Option<u32>) -> Option<Trace> {
        let Self {
            mut workload,
            mut times_ns,
            holders,
            ends,
        } = self;
        drop((holders, ends));
        if let Some(size) = block_tokens {
            for text in &mut workload.texts.0 {
                text.fork = text.fork.saturating_mul(size);
            }
            for turn in workload
                .turns
                .iter_mut()
                .filter(|turn| turn.text != NO_TEXT)
            {
                turn.known = (turn.known * size as f32).min(turn.prompt);
                turn.reusable = (turn.reusable * size as f32).min(turn.prompt);
            }
        }
        if times_ns.len() < workload.sessions.len() {
            times_ns.clear();
        }
        if !times_ns.is_sorted() {
            let mut order = Vec::from_iter(0..times_ns.len() as u32);
            order.sort_by_key(|place| times_ns[*place as usize]);
            workload.sessions = order
                .iter()
                .map(|place| workload.sessions[*place as usize].clone())
                .collect();
            times_ns.sort_unstable();
        }
        let times_s = times_ns
            .iter()
            .map(|at| at.abs_diff(times_ns[0]) as f64 / 1e9)
            .collect();
        (!workload.turns.is_empty()).then_some(Trace { workload, times_s })
    }
}

impl Trace {
    /// On its own clock, or so many times as fast. None unless it has times.
    pub fn replay(&self, speed: f64) -> Option<Intensity> {
        (!self.times_s.is_empty()).then(|| Intensity::Replay(self.times_s.clone(), speed))
    }

    pub fn times_s(&self) -> &[f64] {
        &self.times_s
    }

    /// From its first row to its last.
    pub fn span_s(&self) -> f64 {
        self.times_s.last().copied().unwrap_or(0.0)
    }

    /// Each with its session's time, and the lengths of its prompt and its output.
    pub fn requests(&self) -> impl Iterator<Item = (f64, f64, f64)> {
        self.times_s.iter().enumerate().flat_map(|(session, at_s)| {
            let turns = self.workload.session(session).iter();
            turns.map(|turn| (*at_s, turn.prompt(), f64::from(turn.output)))
        })
    }
}
