//! What each prompt of one play of an agent's session is made of. It writes no text.
//!
//! A place in a prompt is the tokens that the server would count if the prompt ended there.

use std::ops::Range;

use bytes::Bytes;
use tokenswarm_common::protocol::{Calibration, Recipe};
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::{Step, StepState, class_of};
use tokenswarm_common::traffic::Session;

use super::grammar::PLAIN_TAG_WORDS;
use super::job::Asked;
use super::text::words_for;

/// The instruction and the end of the chat template, which follow the text that prompts share.
const CLOSING_TOKENS: u32 = 13;
/// A reply is followed by another instruction, and in a chat template by the marks of two more
/// turns.
const INSTRUCTION_TOKENS: u32 = 7;
const TURN_TOKENS: u32 = 10;

/// A reply that can be sent back, with the server's counts of its request.
#[derive(Clone)]
pub(crate) struct Heard {
    pub(crate) prompt_tokens: Option<u32>,
    /// With its JSON escapes and its tokens. None if the server's cache holds other tokens than its
    /// text has.
    pub(crate) reply: Option<(Bytes, u32)>,
}

#[derive(Clone)]
pub(super) enum Text {
    Words { name: u64, words: Range<usize> },
    Reply(Bytes),
}

#[derive(Clone)]
struct Part {
    places: Range<u32>,
    text: Text,
}

/// A step's prompt: its base's up to the first of its own parts, and then those.
struct Prompt {
    base: Option<usize>,
    start: u32,
    parts: Vec<Part>,
    /// The server has been sent its own parts up to here.
    sent_until: u32,
    quoted_tokens: u32,
}

pub(crate) struct Layout {
    pub(crate) session: Session,
    calibration: Calibration,
    /// Keeps this play's own text apart from any other's.
    name: u64,
    turn_tokens: u32,
    least_output: u32,
    prompts: Vec<Option<Prompt>>,
    heard: Vec<Option<Heard>>,
}

impl Layout {
    pub(crate) fn new(session: Session, recipe: &Recipe, has_template: bool) -> Self {
        let count = session.steps.len();
        let mut layout = Self {
            calibration: recipe.prompts.calibration.clone(),
            name: mix(&[recipe.prompts.cold_salt.unwrap_or(0), session.index]),
            turn_tokens: INSTRUCTION_TOKENS + if has_template { TURN_TOKENS } else { 0 },
            least_output: recipe.least_output,
            prompts: (0..count).map(|_| None).collect(),
            heard: vec![None; count],
            session,
        };
        for place in 0..count {
            if matches!(
                layout.step(place).state(),
                StepState::Primed | StepState::UnderWay
            ) {
                layout.send(place);
            }
        }
        layout
    }

    pub(crate) fn step(&self, place: usize) -> &Step {
        &self.session.steps[place]
    }

    pub(crate) fn hear(&mut self, place: usize, heard: Heard) {
        self.heard[place] = Some(heard);
    }

    /// For a step that is about to be sent.
    pub(crate) fn ask(&mut self, place: usize) -> Asked {
        let cacheable_tokens = self.send(place);
        let step = self.step(place);
        Asked {
            session: self.session.index,
            turn: place as u32,
            class: class_of(place, step),
            prompt_tokens: self.end(place),
            is_sized: true,
            cacheable_tokens,
            quoted_tokens: self.prompt(place).quoted_tokens,
            max_tokens: step.max_tokens.max(self.least_output),
            is_lead_in: step.state() == StepState::UnderWay,
            results: 1,
            inputs: 1,
            ..Asked::default()
        }
    }

    /// Of a step that has been asked for.
    pub(super) fn text(&self, place: usize) -> Vec<Text> {
        self.parts(place, u32::MAX)
            .into_iter()
            .map(|part| part.text)
            .collect()
    }

    fn end(&self, place: usize) -> u32 {
        self.step(place)
            .prompt_tokens
            .max(self.calibration.least_tokens())
    }

    fn base(&self, place: usize) -> Option<usize> {
        self.step(place)
            .base
            .map(|base| base as usize)
            .filter(|base| *base < place)
    }

    fn prompt(&self, place: usize) -> &Prompt {
        self.prompts[place]
            .as_ref()
            .expect("a prompt is laid out before it is used")
    }

    /// Notes that the server has this prompt, and gives how many of its tokens it could have had
    /// before.
    fn send(&mut self, place: usize) -> u32 {
        let missing: Vec<_> = std::iter::successors(Some(place), |place| self.base(*place))
            .take_while(|place| self.prompts[*place].is_none())
            .collect();
        for place in missing.into_iter().rev() {
            self.prompts[place] = Some(self.lay_out(place));
        }

        let mut known = 0;
        for (link, until) in self.links(place, self.end(place)) {
            if let Some(prompt) = &mut self.prompts[link] {
                if prompt.sent_until.min(until) > prompt.start {
                    known = known.max(prompt.sent_until.min(until));
                }
                prompt.sent_until = prompt.sent_until.max(until);
            }
        }
        match self.prompt(place).quoted_tokens {
            0 => known.saturating_sub(CLOSING_TOKENS),
            quoted => known + quoted,
        }
    }

    /// The steps that a prompt has parts of, from itself back, each with where its parts end.
    fn links(&self, place: usize, until: u32) -> Vec<(usize, u32)> {
        let back = |(place, until): &(usize, u32)| {
            let prompt = self.prompt(*place);
            Some((prompt.base?, prompt.start.min(*until)))
        };
        std::iter::successors(Some((place, until)), back).collect()
    }

    /// Of a prompt, up to a place. A reply is kept whole or not at all.
    fn parts(&self, place: usize, until: u32) -> Vec<Part> {
        let mut parts = Vec::new();
        for (link, until) in self.links(place, until).into_iter().rev() {
            for Part { places, text } in self
                .prompt(link)
                .parts
                .iter()
                .filter(|part| part.places.start < until)
            {
                match text {
                    _ if places.end <= until => parts.push(Part {
                        places: places.clone(),
                        text: text.clone(),
                    }),
                    Text::Words { name, words } => {
                        let kept = words.len() * (until - places.start) as usize / places.len();
                        parts.push(Part {
                            places: places.start..until,
                            text: Text::Words {
                                name: *name,
                                words: words.start..words.start + kept,
                            },
                        });
                    }
                    Text::Reply(_) => {}
                }
            }
        }
        parts
    }

    /// Its base has been laid out.
    fn lay_out(&self, place: usize) -> Prompt {
        let step = self.step(place);
        let end = self.end(place);
        let base = self.base(place);
        let kept = base.map_or_else(Vec::new, |base| {
            let until = if step.continues {
                u32::MAX
            } else {
                step.shared_tokens + CLOSING_TOKENS
            };
            self.parts(base, until.min(end))
        });
        let start = kept.last().map_or(0, |part| part.places.end);
        let last_word = kept.iter().rev().find_map(|part| match &part.text {
            Text::Words { words, .. } => Some(words.end),
            Text::Reply(_) => None,
        });
        let mut writing = Writing {
            calibration: &self.calibration,
            parts: Vec::new(),
            place: start,
            counted: start,
            word: last_word.unwrap_or(0),
        };

        for common in &step.common {
            writing.add_words(
                mix(&[self.session.lap.into(), common.name]),
                (common.end_tokens + CLOSING_TOKENS).min(end),
            );
        }
        let was_common = if base.is_none() && step.shared_tokens > 0 {
            step.shared_tokens + CLOSING_TOKENS
        } else {
            0
        };

        let mut quoted_tokens = 0;
        if let Some(base) = base
            && start == self.end(base)
            && let Some(heard) = &self.heard[base]
        {
            // The server's own count keeps errors from adding up.
            writing.counted = heard.prompt_tokens.unwrap_or(start);
            if let Some((reply, tokens)) = &heard.reply
                && step.continues
                && writing.counted.max(start) + tokens + self.turn_tokens < end
            {
                writing.add_reply(reply.clone(), tokens + self.turn_tokens);
                quoted_tokens = *tokens;
            }
        }

        writing.add_words(mix(&[self.name, place as u64]), end);
        Prompt {
            base,
            start,
            parts: writing.parts,
            sent_until: was_common,
            quoted_tokens,
        }
    }
}

/// A prompt's own parts so far.
struct Writing<'a> {
    calibration: &'a Calibration,
    parts: Vec<Part>,
    /// Where they end: as planned, and as the server counts.
    place: u32,
    counted: u32,
    word: usize,
}

impl Writing<'_> {
    fn add_words(&mut self, name: u64, end: u32) {
        if end <= self.place {
            return;
        }
        // The counted prompts have a tag beside their words.
        let tag = if self.place == 0 { PLAIN_TAG_WORDS } else { 0 };
        let count = tag
            + words_for(self.calibration, end)
                .saturating_sub(words_for(self.calibration, self.counted));
        self.parts.push(Part {
            places: self.place..end,
            text: Text::Words {
                name,
                words: self.word..self.word + count,
            },
        });
        self.word += count;
        self.place = end;
        self.counted = end;
    }

    fn add_reply(&mut self, reply: Bytes, tokens: u32) {
        self.parts.push(Part {
            places: self.place..self.place + tokens,
            text: Text::Reply(reply),
        });
        self.place += tokens;
        self.counted += tokens;
    }
}
