//! Makes the requests of a recipe. A request depends on its session alone, and never on the agent.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tokenswarm_common::api::Task;
use tokenswarm_common::images::Images;
use tokenswarm_common::protocol::{Prompts, Recipe, Requests, Target};
use tokenswarm_common::seed::mix;
use tokenswarm_common::traffic::{self, BLOCK_TOKENS, Session, Turn};

use super::body;
use super::code::Code;
use super::grammar::PLAIN_TAG_WORDS;
use super::head::Head;
use super::image::Painter;
use super::job::{Asked, Conversation, FollowUp, HeadLines, Job, assemble};
use super::layout::{Layout, Text};
use super::marks::{mark_recording, mark_text};
use super::own_text::{Cutter, OwnText, escaped};
use super::passages::Passages;
use super::text::{CLOSING_TOKENS, CODE_TOKENS, INSTRUCTION, OPENING, Passage, Writer, words_for};
use crate::api::{self, Ask, Frame, ImageFrame};

/// Between two texts of a batch.
const NEXT_INPUT: &str = r#"",""#;
/// The fractions of its multiples lie more evenly between 0 and 1 than any other number's.
const EVEN_STEP: f64 = std::f64::consts::GOLDEN_RATIO;

/// A client that hangs up does so within this share of its reply, and this many tokens.
const LATEST_HANG_UP: (f64, u32) = (0.8, 256);

pub(crate) struct RequestFactory {
    recipe: Recipe,
    fleet_slots: u64,
    writer: Writer,
    painter: Painter,
    passages: Passages,
    /// Takes the place of made-up text.
    own_text: Option<Arc<OwnText>>,
}

/// What writes one session's text.
enum Pen<'a> {
    MadeUp(&'a Writer),
    Own(Cutter<'a>),
}

impl Pen<'_> {
    fn prompt(
        &mut self,
        words: usize,
        beginning: &[Passage],
        text_seed: u64,
        code: Option<Code>,
    ) -> Vec<Bytes> {
        match self {
            Self::MadeUp(writer) => writer.prompt(words, beginning, text_seed, code),
            Self::Own(cutter) => cutter.prompt(words, beginning, text_seed, code),
        }
    }

    fn message(&mut self, words: usize, text_seed: u64) -> Vec<Bytes> {
        match self {
            Self::MadeUp(writer) => writer.message(words, text_seed),
            Self::Own(cutter) => cutter.message(words),
        }
    }
}

/// Where a session stands in the fleet's order.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) slot: u32,
    /// How many sessions of that slot come before it.
    pub(crate) ordinal: u64,
}

impl RequestFactory {
    pub(crate) fn new(recipe: &Recipe, fleet_slots: u32) -> Self {
        Self {
            recipe: recipe.clone(),
            fleet_slots: fleet_slots.into(),
            writer: Writer::new(recipe.prompts.seed),
            painter: Painter::default(),
            passages: Passages::new(recipe.prompts.seed),
            own_text: None,
        }
    }

    pub(crate) fn with_text(self, own_text: Option<Arc<OwnText>>) -> Self {
        Self { own_text, ..self }
    }

    fn prompts(&self) -> &Prompts {
        &self.recipe.prompts
    }

    /// A slot sends the same request again and again.
    pub(crate) fn is_warm(&self) -> bool {
        self.prompts().cold_salt.is_none()
    }

    pub(crate) fn place_of(&self, session: u64) -> Place {
        Place {
            slot: (session % self.fleet_slots) as u32,
            ordinal: session / self.fleet_slots,
        }
    }

    /// A session that is no file's.
    pub(crate) fn session(&self, place: Place) -> Session {
        let index = place.ordinal * self.fleet_slots + u64::from(place.slot);
        match &self.recipe.requests {
            Requests::Varied(varied) => {
                traffic::draw_session(self.recipe.classes(), varied.range, varied.seed, index)
                    .session
            }
            Requests::Fixed(lengths) => Session {
                index,
                turns: vec![Turn {
                    prompt_tokens: lengths.prompt,
                    max_tokens: lengths.output,
                    ..Turn::default()
                }],
                shared_tokens: lengths.shared,
                ..Session::default()
            },
        }
    }

    pub(crate) fn make(&self, head: &Head, session: &Session, traceparent: Option<String>) -> Job {
        let lines = self.head_lines(head, self.number_for_balancers(session), traceparent);
        let target = &head.target;
        let mut asked = self.first_turn(session);
        // The user may ask for only the best documents' scores.
        if let Some(best) = target
            .extra_body
            .get("top_n")
            .and_then(Value::as_u64)
            .filter(|best| *best > 0)
        {
            asked.results = best.min(asked.results.into()) as u32;
        }
        if target.api.task() == Task::Transcribe {
            self.recording(target, lines, session, asked)
        } else if asked.is_sized {
            self.made_up(target, lines, session, asked)
        } else {
            self.real(target, lines, session, asked)
        }
    }

    /// One request of an agent's session.
    pub(crate) fn make_step(
        &self,
        head: &Head,
        layout: &mut Layout,
        place: usize,
        traceparent: Option<String>,
    ) -> Job {
        let asked = layout.ask(place);
        let target = &head.target;
        let frame = api::codec(target.api).frame(target);
        let mut prompt = vec![Bytes::from(OPENING)];
        let mut root = None;
        for text in layout.text(place) {
            match text {
                Text::Words { name, words } if let Some(own) = &self.own_text => {
                    let name = mix(&[self.prompts().seed, name]);
                    own.write_passage(
                        *root.get_or_insert(name),
                        name,
                        words,
                        PLAIN_TAG_WORDS,
                        &mut prompt,
                    );
                }
                Text::Words { name, words } => self.passages.write(name, words, &mut prompt),
                Text::Reply(reply) => prompt.extend([
                    INSTRUCTION.into(),
                    frame.before_reply.into(),
                    reply,
                    frame.after_reply.into(),
                ]),
            }
        }
        prompt.push(INSTRUCTION.into());

        // Each sub-agent has a context of its own, and so is a session of its own to a balancer.
        let number = mix(&[asked.session, layout.step(place).stream.into()]);
        let before_prompt =
            body::before_prompt(target, self.ask(&layout.session, asked, None), frame);
        Job {
            request: assemble(
                &self.head_lines(head, number, traceparent),
                before_prompt.into(),
                &prompt,
                frame.closing,
            ),
            asked,
            conversation: None,
            may_be_quoted: true,
        }
    }

    /// A stream of the matrix is one session to a balancer, however many requests it sends.
    fn number_for_balancers(&self, session: &Session) -> u64 {
        match self.recipe.requests {
            Requests::Fixed(_) => self.place_of(session.index).slot.into(),
            Requests::Varied(_) => session.index,
        }
    }

    fn head_lines(&self, head: &Head, number: u64, traceparent: Option<String>) -> HeadLines {
        let mut own = String::new();
        if let Some(name) = &head.target.session_header {
            own += &format!("{name}: {:016x}\r\n", mix(&[self.prompts().seed, number]));
        }
        if let Some(traceparent) = traceparent {
            own += &format!("traceparent: {traceparent}\r\n");
        }
        [head.lines.clone(), own.into()]
    }

    /// Streams that start together would end together, for many lifetimes. So stream k of n has
    /// only k nths of its first session: of the reply, and of any further turns.
    fn part_of_first(&self, session: &Session, whole: usize) -> usize {
        if !self.is_lead_in(session) {
            return whole;
        }
        (whole as u64 * (session.index + 1)).div_ceil(self.fleet_slots) as usize
    }

    fn is_lead_in(&self, session: &Session) -> bool {
        self.recipe.staggers && session.index < self.fleet_slots
    }

    /// Each with what it asks.
    pub(crate) fn later_turns<'a>(&self, session: &'a Session) -> Vec<(&'a Turn, Asked)> {
        let turns = self.part_of_first(session, session.turns.len());
        let mut asked = self.first_turn(session);
        let mut later = Vec::new();
        for turn in session.turns.iter().take(turns).skip(1) {
            asked = self.with_hang_up(asked.followed_by(turn, self.recipe.least_output));
            later.push((turn, asked));
        }
        later
    }

    pub(crate) fn first_turn(&self, session: &Session) -> Asked {
        let turn = session.turns.first().cloned().unwrap_or_default();
        let max_tokens = self.part_of_first(session, turn.max_tokens as usize) as u32;
        let prompt_tokens = self.text_tokens(session);
        let is_sized = session.fields.is_empty();
        // What real text or a trace's blocks share with earlier prompts isn't known here.
        let mut cacheable_tokens = if is_sized && session.blocks.is_empty() {
            session.shared_tokens
        } else {
            prompt_tokens
        };
        let calibration = self.prompts().calibration_of(&session.model);
        let images = self.images(session);
        let image_tokens = calibration
            .image_tokens
            .get(&images.name())
            .copied()
            .unwrap_or(0);
        if images.reuse > 0.0 && cacheable_tokens >= prompt_tokens {
            cacheable_tokens += image_tokens;
        }
        let (inputs, prompt_tokens) = match session.inputs {
            0 => {
                let each = prompt_tokens + calibration.query_tokens + image_tokens;
                (
                    self.recipe.batch_size,
                    each.saturating_mul(self.recipe.batch_size),
                )
            }
            own => (own, prompt_tokens),
        };
        self.with_hang_up(Asked {
            session: session.index,
            turn: 0,
            class: session.class,
            prompt_tokens,
            inputs,
            results: inputs,
            audio_ms: session.audio_ms,
            quoted_tokens: 0,
            is_sized,
            cacheable_tokens,
            max_tokens: max_tokens.max(self.recipe.least_output),
            is_lead_in: self.is_lead_in(session),
            code: self
                .code(session)
                .filter(|_| is_sized && session.shared_tokens < self.text_tokens(session)),
            hangs_up_at: None,
        })
    }

    /// A warm stream has one prompt, and so one code.
    fn code(&self, session: &Session) -> Option<Code> {
        let prompts = self.prompts();
        let number = if self.is_warm() {
            self.place_of(session.index).slot.into()
        } else {
            session.index
        };
        prompts
            .has_codes
            .then(|| Code::of(mix(&[prompts.seed, prompts.cold_salt.unwrap_or(0)]), number))
    }

    /// The clients that hang up are spread evenly over the cell.
    fn with_hang_up(&self, asked: Asked) -> Asked {
        let number = asked.session + 1 + u64::from(asked.turn);
        let hangs_up = (number as f64 * EVEN_STEP).fract() < self.recipe.abandon_share;
        let latest =
            ((LATEST_HANG_UP.0 * f64::from(asked.max_tokens)) as u32).min(LATEST_HANG_UP.1);
        let at = || 1 + (mix(&[number]) % u64::from(latest)) as u32;
        Asked {
            hangs_up_at: (hangs_up && latest > 0).then(at),
            ..asked
        }
    }

    /// Of the first prompt, or of each input in a batch.
    fn text_tokens(&self, session: &Session) -> u32 {
        let least = self
            .recipe
            .traffic()
            .map_or(0, |traffic| traffic.range.least);
        session
            .turns
            .first()
            .map_or(0, |turn| turn.prompt_tokens)
            .max(least)
    }

    fn images(&self, session: &Session) -> Images {
        self.recipe
            .classes()
            .get(session.class as usize)
            .map(|class| class.images)
            .unwrap_or_default()
    }

    /// Reused images are spread evenly over the cell, and each place in a prompt has one
    /// such image.
    fn image(&self, session: &Session, place: u32) -> Vec<Bytes> {
        let images = self.images(session);
        let number = session.index * u64::from(images.count) + u64::from(place);
        let is_reused = (number as f64 * EVEN_STEP).fract() < images.reuse;
        if is_reused {
            return self.painter.reused(images.size, place);
        }
        let prompts = self.prompts();
        self.painter.image(
            images.size,
            mix(&[prompts.seed, prompts.cold_salt.unwrap_or(0), number]),
        )
    }

    /// A request that only waits for the server's queue to empty has none of its own.
    fn recording(&self, target: &Target, lines: HeadLines, row: &Session, asked: Asked) -> Job {
        let ask = self.ask(row, asked, None);
        let body = if row.audio.is_empty() {
            body::of_tone(target, ask)
        } else {
            let mut audio = row.audio.to_vec();
            if let Some(mark) = self.mark(row) {
                mark_recording(&mut audio, mark);
            }
            body::of_recording(target, ask, &row.fields, audio.into())
        };
        Job {
            request: assemble(&lines, Bytes::new(), &body, ""),
            asked,
            conversation: None,
            may_be_quoted: false,
        }
    }

    fn ask<'a>(&self, session: &'a Session, asked: Asked, cache_salt: Option<u64>) -> Ask<'a> {
        Ask {
            model: (!session.model.is_empty()).then_some(&session.model),
            max_tokens: asked.max_tokens,
            force_length: self.recipe.force_length,
            cache_salt,
            wants_cache: cache_salt.is_none() || !asked.is_sized,
        }
    }

    /// The same for all rows of one pass through a file, and for no other pass.
    fn salt(&self, row: &Session) -> u64 {
        mix(&[self.prompts().cold_salt.unwrap_or(0), row.lap.into()])
    }

    fn mark(&self, row: &Session) -> Option<u64> {
        (row.lap >= self.prompts().first_marked_lap?).then(|| self.salt(row))
    }

    /// Real prompts keep what they share with each other, but find nothing from an earlier pass in
    /// the cache.
    fn real(&self, target: &Target, lines: HeadLines, row: &Session, asked: Asked) -> Job {
        let salt = self.salt(row);
        let marked = self.mark(row).map(|mark| mark_text(&row.fields, mark));
        let fields = marked.as_ref().unwrap_or(&row.fields);
        let ask = |asked| self.ask(row, asked, Some(salt));
        let later_turns = self.later_turns(row);
        if later_turns.is_empty() {
            let body = body::of_row(target, ask(asked), fields);
            return Job {
                request: assemble(&lines, body.into(), &[], ""),
                asked,
                conversation: None,
                may_be_quoted: false,
            };
        }

        let first = body::first_turn(target, fields);
        let opening = |asked| Bytes::from(body::opening(target, ask(asked), first.own.clone()));
        let follow_up = |(turn, asked): (&Turn, Asked)| FollowUp {
            before_prompt: opening(asked),
            message: vec![escaped(&turn.text)],
            asked,
            think_ns: turn.think_ns,
        };
        let conversation = Conversation {
            head: lines,
            frame: first.frame,
            later_frame: api::codec(target.api).frame(target),
            history: vec![first.prompt.clone().into()],
            follow_ups: later_turns.into_iter().map(follow_up).collect(),
        };
        conversation.begin(opening(asked), asked)
    }

    fn made_up(&self, target: &Target, lines: HeadLines, session: &Session, asked: Asked) -> Job {
        let text_tokens = self.text_tokens(session);
        let is_all_shared = session.shared_tokens >= text_tokens;
        // Decides the text after the shared beginning.
        let text_seed = if is_all_shared {
            session.group
        } else if let Some(salt) = self.prompts().cold_salt {
            mix(&[salt, session.index])
        } else {
            self.place_of(session.index).slot.into()
        };
        let words = words_for(self.prompts().calibration_of(&session.model), text_tokens);
        let beginning = self.beginning(target, session, is_all_shared);
        // Prompts that are the same throughout have one code, which tells nothing.
        let code = asked
            .code
            .or(self.prompts().has_codes.then(|| Code::of(session.group, 0)));
        let mut pen = self.pen(&beginning, text_seed);
        let mut prompt = pen.prompt(words, &beginning, text_seed, code);
        for input in 1..self.recipe.batch_size {
            let seed = mix(&[text_seed, input.into()]);
            prompt.push(NEXT_INPUT.into());
            prompt.extend(
                self.pen(&beginning, seed)
                    .prompt(words, &beginning, seed, code),
            );
        }
        let images = self.images(session);
        prompt.extend(body::image_parts(target, images, |place| {
            self.image(session, place)
        }));
        let mut frame = body::first_frame(target, images);
        let has_blocks = beginning.iter().any(|passage| passage.after.is_some());
        if let Some(of_blocks) = api::codec(target.api)
            .image_frame()
            .filter(|_| has_blocks && images.count == 0)
        {
            prompt.push(ImageFrame::AFTER_TEXT.into());
            frame = of_blocks.frame();
        }

        let shares_nothing =
            !self.is_warm() && asked.cacheable_tokens == 0 && session.turns.len() == 1;
        let ask = self.ask(session, asked, shares_nothing.then_some(text_seed));
        let conversation = Conversation {
            head: lines,
            frame,
            later_frame: api::codec(target.api).frame(target),
            history: prompt,
            follow_ups: self.follow_ups(target, session, frame, pen),
        };
        conversation.begin(body::before_prompt(target, ask, frame).into(), asked)
    }

    fn pen(&self, beginning: &[Passage], text_seed: u64) -> Pen<'_> {
        let root = beginning.first().map_or(text_seed, |passage| passage.name);
        match &self.own_text {
            Some(text) => Pen::Own(Cutter::new(text, self.prompts().seed, root)),
            None => Pen::MadeUp(&self.writer),
        }
    }

    /// The passages that other prompts have too.
    fn beginning(&self, target: &Target, session: &Session, is_all_shared: bool) -> Vec<Passage> {
        let closing = CLOSING_TOKENS + CODE_TOKENS * u32::from(self.prompts().has_codes);
        let words_until = |tokens: u32| {
            words_for(
                self.prompts().calibration_of(&session.model),
                tokens.saturating_add(closing),
            )
        };
        let mut passages = Vec::new();
        // Prompts that are the same throughout have their tag in front, where it tells this run
        // from others.
        if session.shared_tokens > 0 && !is_all_shared {
            passages.push(Passage {
                end_word: words_until(session.shared_tokens),
                name: session.group,
                is_short_block: false,
                after: api::codec(target.api).after_shared_text(target),
            });
        }
        let block_tokens = match session.block_tokens {
            0 => BLOCK_TOKENS,
            tokens => tokens,
        };
        for (count, block) in (1u32..).zip(&session.blocks) {
            passages.push(Passage {
                end_word: words_until(count.saturating_mul(block_tokens)),
                is_short_block: block_tokens < BLOCK_TOKENS,
                after: None,
                name: mix(&[session.lap.into(), *block]),
            });
        }
        passages
    }

    /// `frame` is the first message's, with which each of them begins.
    fn follow_ups(
        &self,
        target: &Target,
        session: &Session,
        frame: Frame,
        mut pen: Pen,
    ) -> VecDeque<FollowUp> {
        let calibration = self.prompts().calibration_of(&session.model);
        let mut follow_ups = VecDeque::new();
        for (turn, asked) in self.later_turns(session) {
            let words =
                words_for(calibration, calibration.least_tokens() + turn.prompt_tokens).max(1);
            follow_ups.push_back(FollowUp {
                before_prompt: body::before_prompt(target, self.ask(session, asked, None), frame)
                    .into(),
                message: pen.message(words, mix(&[session.index, asked.turn.into()])),
                asked,
                think_ns: turn.think_ns,
            });
        }
        follow_ups
    }
}
