//! Turns any format's requests into steps, and works out what their prompts share.
//!
//! A prompt is kept as the earlier one that it shares most with, and how much. So a session takes
//! some tens of bytes a request, however long its prompts.

use std::collections::{BTreeSet, HashMap};

use tokenswarm_common::bounds::MOST_TOKENS;
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::{CommonText, Step};
use tokenswarm_common::units::grouped;

use super::summary::SessionSummary;

pub(super) const MOST_REQUESTS: u64 = 2_000_000;
const MOST_REQUESTS_A_SESSION: usize = 20_000;
/// Of the different blocks within one scope of ids.
const MOST_BLOCKS: usize = 20_000_000;
const LONGEST_PAUSE_S: f64 = 366.0 * 86_400.0;

/// A file's sessions.
#[derive(Clone, Debug)]
pub struct Recording {
    pub sessions: Vec<Vec<Step>>,
    pub summary: SessionSummary,
}

impl Recording {
    /// Differs when the sessions do.
    pub fn checksum(&self) -> u32 {
        let mut checksum = flate2::Crc::new();
        for step in self.sessions.iter().flatten() {
            checksum.update(&prost::Message::encode_length_delimited_to_vec(step));
        }
        checksum.sum()
    }
}

/// A request of the session that is being read.
#[derive(Default)]
pub(super) struct Call {
    pub(super) prompt_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) shared: Option<Shared>,
    pub(super) stream: u32,
    pub(super) waits_for: Vec<u32>,
    pub(super) pause_s: f64,
    /// What the recorded server had cached of its prompt.
    pub(super) recorded_hits: Option<u32>,
}

/// The beginning that a prompt has in common with an earlier one.
#[derive(Clone, Copy)]
pub(super) struct Shared {
    with: Place,
    pub(super) tokens: u32,
    /// It is all that the earlier one had, as far as the recording tells.
    is_whole: bool,
}

#[derive(Clone, Copy)]
struct Place {
    session: u32,
    step: u32,
}

/// A named part of a prompt. Its name stands for all the text up to its end.
pub(super) struct Block {
    pub(super) id: u64,
    pub(super) end_tokens: u32,
}

struct Entry {
    step: Step,
    shared: Option<Shared>,
    /// How many of its blocks there are.
    blocks: u32,
    /// So much of its prompt is in other sessions too.
    common_tokens: u32,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) summary: SessionSummary,
    sessions: Vec<Vec<Entry>>,
    /// By its id, the first prompt that had a block, and where it ended there.
    first_seen: HashMap<u64, (Place, u32)>,
    /// The latest step of each stream in this session, with its ids.
    latest: HashMap<u32, (u32, Vec<u64>)>,
    /// Of the step that is about to be added.
    blocks: u32,
}

impl Recorder {
    pub(super) fn begin_session(&mut self) {
        self.sessions.pop_if(|session| session.is_empty());
        self.sessions.push(Vec::new());
        self.latest.clear();
    }

    /// From here on, an id that was seen before is other text.
    pub(super) fn forget_ids(&mut self) {
        self.first_seen.clear();
    }

    fn current(&self) -> &[Entry] {
        self.sessions.last().map_or(&[], Vec::as_slice)
    }

    fn place(&self, step: u32) -> Place {
        Place {
            session: self.sessions.len() as u32 - 1,
            step,
        }
    }

    fn entry(&self, place: Place) -> &Entry {
        &self.sessions[place.session as usize][place.step as usize]
    }

    /// The place that the next request will have.
    pub(super) fn next_step(&self) -> u32 {
        self.current().len() as u32
    }

    pub(super) fn prompt_tokens(&self, step: u32) -> u32 {
        self.current()[step as usize].step.prompt_tokens
    }

    /// The step of this session that a prompt grows from: it holds at least half of that one's.
    pub(super) fn grows_from(&self, shared: Option<Shared>) -> Option<u32> {
        let Shared { with, tokens, .. } = shared?;
        (with.session == self.place(0).session && tokens >= self.prompt_tokens(with.step) / 2)
            .then_some(with.step)
    }

    /// For a format that says itself how much of an earlier step's prompt the next one keeps.
    pub(super) fn keep(&self, step: u32, tokens: u32) -> Option<Shared> {
        let whole = self.prompt_tokens(step);
        (tokens > 0).then(|| Shared {
            with: self.place(step),
            tokens: tokens.min(whole),
            is_whole: tokens >= whole,
        })
    }

    /// What the next request shares, by the ids of its blocks of one size.
    pub(super) fn share_ids(
        &mut self,
        stream: u32,
        ids: Vec<u64>,
        block_tokens: u32,
        prompt_tokens: u32,
    ) -> Option<Shared> {
        let end_of = |count: usize| {
            (count as u64 * u64::from(block_tokens)).min(prompt_tokens.into()) as u32
        };
        let mut shared = None;

        // Most of a prompt is its stream's last, and needs no looking up.
        let mut known = 0;
        if let Some((step, earlier)) = self.latest.get(&stream) {
            known = ids
                .iter()
                .zip(earlier)
                .take_while(|(id, earlier)| id == earlier)
                .count();
            shared = (known > 0).then(|| (self.place(*step), end_of(known)));
        }
        let blocks = (known..ids.len()).map(|place| Block {
            id: ids[place],
            end_tokens: end_of(place + 1),
        });
        if let Some((count, place, _)) = self.look_up(blocks) {
            shared = Some((place, end_of(known + count)));
        }

        self.latest.insert(stream, (self.next_step(), ids));
        let (with, tokens) = shared?;
        let whole = self.entry(with).step.prompt_tokens;
        // A last block that isn't full has no id, or gets another once it is.
        Some(Shared {
            with,
            tokens: tokens.min(whole),
            is_whole: tokens.saturating_add(block_tokens) > whole,
        })
    }

    /// Finds what a call shares with earlier ones, by its messages.
    pub(super) fn share_blocks(
        &mut self,
        blocks: Vec<Block>,
        prompt_tokens: u32,
    ) -> Option<Shared> {
        self.blocks = blocks.len() as u32;
        let (count, with, tokens) = self.look_up(blocks.into_iter())?;
        Some(Shared {
            with,
            tokens: tokens.min(prompt_tokens),
            is_whole: count as u32 == self.entry(with).blocks,
        })
    }

    /// Notes the next request's blocks. Gives how many of the first were seen before, with where
    /// the last of those was.
    fn look_up(&mut self, blocks: impl Iterator<Item = Block>) -> Option<(usize, Place, u32)> {
        let own = self.place(self.next_step());
        let mut found = None;
        let mut is_leading = true;
        for (count, block) in (1..).zip(blocks) {
            let (place, end_tokens) = *self
                .first_seen
                .entry(block.id)
                .or_insert((own, block.end_tokens));
            is_leading &= (place.session, place.step) != (own.session, own.step);
            if is_leading {
                found = Some((count, place, end_tokens));
            }
        }
        found
    }

    /// Returns its place.
    pub(super) fn add(&mut self, call: Call) -> Result<u32, String> {
        self.require_room(&call)?;
        let place = self.next_step();
        let shared = call.shared.map(|shared| Shared {
            tokens: shared.tokens.min(call.prompt_tokens),
            ..shared
        });
        let step = Step {
            prompt_tokens: call.prompt_tokens,
            max_tokens: call.output_tokens,
            stream: call.stream,
            waits_for: BTreeSet::from_iter(call.waits_for).into_iter().collect(),
            pause_ns: (call.pause_s * 1e9) as u64,
            shared_tokens: shared.map_or(0, |shared| shared.tokens),
            ..Step::default()
        };
        self.count(&step, shared);
        if let Some(hits) = call.recorded_hits {
            *self.summary.recorded_cached_tokens.get_or_insert(0) += u64::from(hits);
        }

        let entry = Entry {
            step,
            shared,
            blocks: std::mem::take(&mut self.blocks),
            common_tokens: 0,
        };
        self.sessions
            .last_mut()
            .ok_or("a request is in no session")?
            .push(entry);
        if let Some(shared) = shared
            && shared.with.session != self.place(place).session
        {
            self.make_common(self.place(place), shared.tokens);
        }
        Ok(place)
    }

    fn require_room(&self, call: &Call) -> Result<(), String> {
        if call.pause_s < 0.0 {
            Err(format!("its pause is negative: {} s", call.pause_s))
        } else if !(0.0..LONGEST_PAUSE_S).contains(&call.pause_s) {
            Err("its pause is over a year; check the unit of the file's times".into())
        } else if call.prompt_tokens.max(call.output_tokens) > MOST_TOKENS {
            Err(format!("it has over {} tokens", grouped(MOST_TOKENS)))
        } else if let Some(hits) = call.recorded_hits.filter(|hits| *hits > call.prompt_tokens) {
            Err(format!(
                "it has {} cached tokens, in a prompt of {}",
                grouped(hits),
                grouped(call.prompt_tokens)
            ))
        } else if self.current().len() >= MOST_REQUESTS_A_SESSION {
            Err(format!(
                "a session may have {} requests; split it",
                grouped(MOST_REQUESTS_A_SESSION as u64)
            ))
        } else if self.summary.requests >= MOST_REQUESTS || self.first_seen.len() > MOST_BLOCKS {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    fn count(&mut self, step: &Step, shared: Option<Shared>) {
        let mut with_reply = step.shared_tokens;
        if let Some(Shared {
            with,
            is_whole: true,
            ..
        }) = shared
            && with.session == self.place(0).session
        {
            with_reply = (with_reply + self.entry(with).step.max_tokens).min(step.prompt_tokens);
        }

        let pause_s = step.pause_ns as f64 / 1e9;
        let summary = &mut self.summary;
        summary.requests += 1;
        summary.sub_agent_requests += u64::from(step.stream > 0);
        summary.input_tokens += u64::from(step.prompt_tokens);
        summary.output_tokens += u64::from(step.max_tokens);
        summary.longest_input_tokens = summary.longest_input_tokens.max(step.prompt_tokens);
        summary.longest_output_tokens = summary.longest_output_tokens.max(step.max_tokens);
        summary.reusable_tokens += u64::from(step.shared_tokens);
        summary.reusable_tokens_with_replies += u64::from(with_reply);
        summary.pauses_s += pause_s;
        summary.longest_pause_s = summary.longest_pause_s.max(pause_s);
    }

    /// So much of this prompt, and of those that it has that from.
    fn make_common(&mut self, mut place: Place, mut tokens: u32) {
        loop {
            let entry = &mut self.sessions[place.session as usize][place.step as usize];
            if entry.common_tokens >= tokens {
                return;
            }
            entry.common_tokens = tokens;
            let Some(shared) = entry.shared else { return };
            (place, tokens) = (shared.with, tokens.min(shared.tokens));
        }
    }

    /// Each part is named after the first prompt that had it.
    fn common_text(&self, mut place: Place) -> Vec<CommonText> {
        let mut end_tokens = self.entry(place).common_tokens;
        let mut parts = Vec::new();
        while end_tokens > 0 {
            let entry = self.entry(place);
            if end_tokens > entry.step.shared_tokens {
                parts.push(CommonText {
                    name: mix(&[place.session.into(), place.step.into()]),
                    end_tokens,
                });
                end_tokens = entry.step.shared_tokens;
            }
            let Some(shared) = entry.shared else { break };
            place = shared.with;
        }
        parts.reverse();
        parts
    }

    fn finished_step(&self, place: Place) -> Step {
        let entry = self.entry(place);
        let step = entry.step.clone();
        match entry.shared {
            Some(shared)
                if shared.with.session == place.session && entry.common_tokens <= shared.tokens =>
            {
                Step {
                    base: Some(shared.with.step),
                    continues: shared.is_whole,
                    ..step
                }
            }
            _ => Step {
                common: self.common_text(place),
                ..step
            },
        }
    }

    pub(super) fn finish(mut self) -> Result<Recording, String> {
        self.sessions.pop_if(|session| session.is_empty());
        if self.summary.input_tokens == 0 {
            return Err("it holds no request to a model".into());
        }

        let steps = |(session, entries): (u32, &Vec<Entry>)| {
            (0..entries.len() as u32)
                .map(|step| self.finished_step(Place { session, step }))
                .collect()
        };
        let sessions: Vec<Vec<Step>> = (0..).zip(&self.sessions).map(steps).collect();
        let sub_agents = |steps: &Vec<Step>| {
            steps
                .iter()
                .map(|step| step.stream)
                .filter(|stream| *stream > 0)
                .collect::<BTreeSet<_>>()
                .len() as u64
        };
        let share = |tokens: u64| tokens as f64 / self.summary.input_tokens as f64;
        let summary = SessionSummary {
            sessions: sessions.len() as u64,
            sub_agents: sessions.iter().map(sub_agents).sum(),
            reusable_share: share(self.summary.reusable_tokens),
            recorded_cached_share: self.summary.recorded_cached_tokens.map(share),
            ..self.summary.clone()
        };
        Ok(Recording { sessions, summary })
    }
}

pub(super) fn too_large() -> String {
    format!(
        "a recording may have {} requests and {} different blocks; use a part of it",
        grouped(MOST_REQUESTS),
        grouped(MOST_BLOCKS as u64)
    )
}
