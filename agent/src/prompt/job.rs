//! A session that is ready to send: its first request, and the pieces of its later ones.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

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
    pub(crate) max_tokens: u32,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) request: Request,
    pub(crate) asked: Asked,
    pub(super) rest: Option<Box<Conversation>>,
}

#[derive(Clone)]
pub(super) struct Conversation {
    pub(super) head: [Bytes; 2],
    pub(super) history: Vec<Bytes>,
    pub(super) joints: [&'static str; 2],
    pub(super) after: &'static str,
    pub(super) turns: VecDeque<FollowUp>,
}

#[derive(Clone)]
pub(super) struct FollowUp {
    pub(super) before: Bytes,
    pub(super) message: Vec<Bytes>,
    pub(super) asked: Asked,
    pub(super) think_ns: u64,
}

impl Job {
    pub(crate) fn goes_on(&self) -> bool {
        self.rest
            .as_ref()
            .is_some_and(|rest| !rest.turns.is_empty())
    }

    /// Becomes the next turn, given the reply with its JSON escapes, and returns the pause before it.
    pub(crate) fn advance(&mut self, reply: String) -> Option<u64> {
        let rest = self.rest.as_mut()?;
        let FollowUp {
            before,
            message,
            asked,
            think_ns,
        } = rest.turns.pop_front()?;
        rest.history.extend(
            [rest.joints[0].into(), reply.into(), rest.joints[1].into()]
                .into_iter()
                .chain(message),
        );
        (self.request, self.asked) = (join(&rest.head, before, &rest.history, rest.after), asked);
        Some(think_ns)
    }
}

/// `head` lacks only the length.
pub(super) fn join(
    head: &[Bytes; 2],
    before: Bytes,
    prompt: &[Bytes],
    after: &'static str,
) -> Request {
    let length = before.len() + prompt.iter().map(Bytes::len).sum::<usize>() + after.len();
    let start = [format!("content-length: {length}\r\n\r\n").into(), before];
    head.iter()
        .cloned()
        .chain(start)
        .chain(prompt.iter().cloned())
        .chain([after.into()])
        .filter(|piece| !piece.is_empty())
        .collect()
}
