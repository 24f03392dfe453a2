//! A session that is ready to send: its first request, and the pieces of its later ones.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokenswarm_common::traffic::Turn;

use super::code::Code;
use crate::api::Frame;

/// A whole HTTP request, as pieces ready to write.
pub(crate) type Request = Arc<[Bytes]>;

/// What a request was meant to be.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Asked {
    pub(crate) session: u64,
    pub(crate) turn: u32,
    pub(crate) class: u32,
    pub(crate) prompt_tokens: u32,
    /// The prompt was made to that size, which is otherwise a guess.
    pub(crate) is_sized: bool,
    /// The part of the prompt that earlier requests had too.
    pub(crate) cacheable_tokens: u32,
    /// The part of that which is the server's own last reply.
    pub(crate) quoted_tokens: u32,
    pub(crate) max_tokens: u32,
    /// A staggered stream's first request. It only puts the stream in its place, and isn't
    /// measured.
    pub(crate) is_lead_in: bool,
    /// The vectors or scores that it must get.
    pub(crate) results: u32,
    /// The length of its recording.
    pub(crate) audio_ms: u64,
    /// The texts of a batch; 1 for any other request.
    pub(crate) inputs: u32,
    /// What its reply is to repeat.
    pub(crate) code: Option<Code>,
    /// Its client hangs up once it has so many tokens.
    pub(crate) hangs_up_at: Option<u32>,
}

impl Asked {
    /// The conversation's next request, which quotes this one and its reply.
    pub(super) fn followed_by(self, turn: &Turn, least_output: u32) -> Self {
        let history = self.prompt_tokens.saturating_add(self.max_tokens);
        Self {
            turn: self.turn + 1,
            prompt_tokens: history.saturating_add(turn.prompt_tokens),
            is_sized: false,
            cacheable_tokens: history,
            max_tokens: turn.max_tokens.max(least_output),
            is_lead_in: false,
            code: None,
            ..self
        }
    }
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) request: Request,
    pub(crate) asked: Asked,
    pub(super) conversation: Option<Box<Conversation>>,
    /// A later step may send its reply back.
    pub(super) may_be_quoted: bool,
}

/// The head of a session's requests: the lines that all sessions have, and then its own.
pub(super) type HeadLines = [Bytes; 2];

#[derive(Clone)]
pub(super) struct Conversation {
    pub(super) head: HeadLines,
    /// Around the latest message, and around the later ones. They differ if the first has images.
    pub(super) frame: Frame,
    pub(super) later_frame: Frame,
    pub(super) history: Vec<Bytes>,
    pub(super) follow_ups: VecDeque<FollowUp>,
}

#[derive(Clone)]
pub(super) struct FollowUp {
    pub(super) before_prompt: Bytes,
    pub(super) message: Vec<Bytes>,
    pub(super) asked: Asked,
    pub(super) think_ns: u64,
}

impl Conversation {
    /// The job of its first turn, whose prompt is all its history so far.
    pub(super) fn begin(self, before_prompt: Bytes, asked: Asked) -> Job {
        Job {
            request: assemble(&self.head, before_prompt, &self.history, self.frame.closing),
            asked,
            conversation: (!self.follow_ups.is_empty()).then(|| Box::new(self)),
            may_be_quoted: false,
        }
    }
}

impl Job {
    pub(crate) fn needs_its_reply(&self) -> bool {
        self.may_be_quoted
            || self
                .conversation
                .as_ref()
                .is_some_and(|conversation| !conversation.follow_ups.is_empty())
    }

    /// Becomes the next turn, given the reply with its JSON escapes, and returns the pause before
    /// it.
    pub(crate) fn advance(&mut self, reply: String) -> Option<u64> {
        let Conversation {
            head,
            frame,
            later_frame,
            history,
            follow_ups,
        } = &mut **self.conversation.as_mut()?;
        let next = follow_ups.pop_front()?;
        let reply = if is_blank(&reply) {
            frame.empty_reply.into()
        } else {
            reply
        };
        history.extend([
            frame.before_reply.into(),
            reply.into(),
            frame.after_reply.into(),
        ]);
        history.extend(next.message);
        *frame = *later_frame;
        self.request = assemble(head, next.before_prompt, history, frame.closing);
        self.asked = next.asked;
        Some(next.think_ns)
    }
}

/// Of a text with its JSON escapes.
fn is_blank(text: &str) -> bool {
    let mut rest = text.trim_start();
    while let Some(after) = ["\\n", "\\r", "\\t"]
        .iter()
        .find_map(|blank| rest.strip_prefix(blank))
    {
        rest = after.trim_start();
    }
    rest.is_empty()
}

pub(super) fn assemble(
    head: &HeadLines,
    before_prompt: Bytes,
    prompt: &[Bytes],
    closing: &'static str,
) -> Request {
    let length = before_prompt.len() + prompt.iter().map(Bytes::len).sum::<usize>() + closing.len();
    let mut pieces = head.to_vec();
    pieces.push(format!("content-length: {length}\r\n\r\n").into());
    pieces.push(before_prompt);
    pieces.extend_from_slice(prompt);
    pieces.push(closing.into());
    pieces.retain(|piece| !piece.is_empty());
    pieces.into()
}
