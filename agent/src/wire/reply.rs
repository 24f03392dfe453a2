//! One streamed reply: which of its chunks bear tokens, how many, and how it ended.

use tokenswarm_proto::v1::{Cause, Failure};

use super::chunk::{Chunk, Usage};
use super::failure::{self, BODY_LIMIT, failure};
use super::repetition::Repetition;
use super::response::{Part, Response};
use super::sse::{Event, Events};
use super::thinking::Thinking;

/// The most of a reply that goes into a conversation's history.
const CONTENT_LIMIT: usize = 4 << 20;

/// The token-bearing chunks of one read. A unit is a token if the stream counts its own, and else a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Batch {
    pub(crate) chunks: u64,
    pub(crate) units: u64,
    pub(crate) first_chunk_units: u64,
}

/// What a reply has held so far. Times are the caller's.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// Units are tokens.
    pub(crate) is_counted: bool,
    pub(crate) units: u64,
    pub(crate) reasoning_units: u64,
    pub(crate) text_bytes: u64,
    pub(crate) first_answer: Option<u64>,
    pub(crate) usage: Usage,
    /// Set as soon as it is known.
    pub(crate) outcome: Option<Result<(), Failure>>,
    /// These two are kept only if they are set to something beforehand. The content keeps its JSON escapes.
    pub(crate) id: Option<String>,
    pub(crate) content: Option<String>,
    most_units: u64,
    has_events: bool,
    has_finish_reason: bool,
    is_reasoning: bool,
    has_reasoning_field: bool,
    thinking: Thinking,
    repetition: Repetition,
}

/// Decodes the bytes of one HTTP response.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) output: Output,
    response: Response,
    events: Events,
    status: Option<u16>,
    /// The body, until it has proved to be a stream.
    body: Vec<u8>,
}

impl Reply {
    pub(crate) fn new(max_tokens: u32) -> Self {
        Self {
            output: Output {
                most_units: u64::from(max_tokens) * 4 + 1024,
                ..Output::default()
            },
            ..Self::default()
        }
    }

    /// Takes the bytes of one read, which arrived at `at`.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], at: u64) -> Batch {
        let mut batch = Batch::default();
        loop {
            match self.response.next(&mut bytes) {
                Ok(Some(Part::Status(status))) => self.status = Some(status),
                Ok(Some(Part::Body(body))) => self.body(body, at, &mut batch),
                Ok(None) => break,
                Err(message) => {
                    self.output.end(Err(failure(Cause::Malformed, message)));
                    break;
                }
            }
        }
        if self.response.has_ended() {
            self.conclude(at, &mut batch);
        }
        batch
    }

    /// Takes the end of the connection.
    pub(crate) fn close(&mut self, at: u64) -> Batch {
        let mut batch = Batch::default();
        self.conclude(at, &mut batch);
        batch
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.response.has_ended()
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.response.is_reusable()
    }

    fn body(&mut self, body: &[u8], at: u64, batch: &mut Batch) {
        if self.status == Some(200)
            && let Err(message) = self
                .events
                .feed(body, &mut |event| self.output.take(event, at, batch))
        {
            self.output.end(Err(failure(Cause::Malformed, message)));
        }
        if !self.output.has_events {
            self.body
                .extend_from_slice(&body[..body.len().min(BODY_LIMIT - self.body.len())]);
            if self.status != Some(200) && self.body.len() == BODY_LIMIT {
                self.conclude(at, batch);
            }
        }
    }

    fn conclude(&mut self, at: u64, batch: &mut Batch) {
        self.events
            .finish(&mut |event| self.output.take(event, at, batch));
        let is_stream = self.output.has_events
            || !self.body.trim_ascii().starts_with(b"{")
                && !self.body.trim_ascii().starts_with(b"<");
        self.output.end(match self.status {
            _ if self.output.has_finish_reason => Ok(()),
            None => Err(failure(
                Cause::Cut,
                "the connection closed before any reply",
            )),
            Some(200) if is_stream => Err(failure(
                Cause::Cut,
                "the stream ended without a finish reason or [DONE]",
            )),
            Some(200) if self.body.trim_ascii().starts_with(b"{\"error\"") => {
                Err(failure::of_event(&self.body))
            }
            Some(200) => Err(failure(
                Cause::Malformed,
                format!("the reply is no stream: {}", failure::explain(&self.body).1),
            )),
            Some(status) => Err(failure::of_status(status, &self.body)),
        });
    }
}

impl Output {
    pub(crate) fn hidden_tokens(&self) -> u64 {
        self.usage
            .reasoning
            .filter(|_| self.reasoning_units == 0 && !self.is_counted)
            .unwrap_or(0)
    }

    /// The first outcome stands.
    pub(crate) fn end(&mut self, outcome: Result<(), Failure>) {
        self.outcome.get_or_insert_with(|| match outcome {
            Ok(()) if self.units == 0 => {
                Err(failure(Cause::StreamError, "the reply held no token"))
            }
            other => other,
        });
    }

    pub(crate) fn has_looped(&self) -> bool {
        self.repetition.is_found()
    }

    fn take(&mut self, event: Event, at: u64, batch: &mut Batch) -> bool {
        self.has_events = true;
        if self.outcome.is_some() {
            return true;
        }
        if event.data == b"[DONE]" {
            self.end(Ok(()));
            return true;
        }
        let text = std::str::from_utf8(event.data)
            .map_or_else(|_| String::from_utf8_lossy(event.data), Into::into);
        match super::usual::parse(&text).map_or_else(|| Chunk::parse(&text), Ok) {
            Err(_) if !event.is_whole => return false,
            Ok(chunk) if !chunk.is_error && !event.is_error => self.chunk(&chunk, at, batch),
            Err(error) if !event.is_error => {
                self.end(Err(failure(
                    Cause::Malformed,
                    format!(
                        "an event is no chunk ({error}): {}",
                        failure::explain(event.data).1
                    ),
                )));
            }
            _ => self.end(Err(failure::of_event(event.data))),
        }
        true
    }

    fn chunk(&mut self, chunk: &Chunk, at: u64, batch: &mut Batch) {
        self.usage = chunk.usage.or(self.usage);
        if let Some(id) = self
            .id
            .as_mut()
            .filter(|id| id.is_empty() && chunk.id.len() <= 200)
        {
            id.push_str(chunk.id);
        }
        if let Some(content) = self
            .content
            .as_mut()
            .filter(|content| content.len() < CONTENT_LIMIT)
        {
            content.push_str(chunk.content);
        }
        let shows_output = !chunk.content.is_empty()
            || !chunk.reasoning.is_empty()
            || !chunk.tool_calls.is_empty();
        if self.units == 0 {
            self.is_counted = chunk.usage.output.is_some() || chunk.token_ids > 0;
        }
        let units = match chunk.usage.output {
            Some(count) if self.is_counted => count.saturating_sub(self.units),
            _ if self.is_counted && chunk.token_ids > 0 => chunk.token_ids,
            _ => u64::from(shows_output),
        };
        if units.max(chunk.usage.output.unwrap_or(0)) > self.most_units
            || self.units + units > self.most_units
        {
            return self.end(Err(failure(
                Cause::Malformed,
                "the reply ran far past max_tokens, and was cut",
            )));
        }
        if units > 0 {
            if batch.chunks == 0 {
                batch.first_chunk_units = units;
            }
            batch.chunks += 1;
            batch.units += units;
        }
        self.classify(chunk, units, at);
        self.units += units;
        match chunk.finish_reason {
            "" => {}
            reason @ ("abort" | "error" | "content_filter") => self.end(Err(failure(
                Cause::StreamError,
                format!("finish reason \"{reason}\""),
            ))),
            _ => self.has_finish_reason = true,
        }
    }

    /// A token without text is of the same kind as the one before.
    fn classify(&mut self, chunk: &Chunk, units: u64, at: u64) {
        let arguments = if chunk.tool_calls.is_empty() {
            ""
        } else {
            chunk.arguments()
        };
        for text in [chunk.reasoning, chunk.content, arguments] {
            self.repetition.feed(text);
            self.text_bytes += text.len() as u64;
        }
        let mut answers = !chunk.tool_calls.is_empty();
        self.has_reasoning_field |= !chunk.reasoning.is_empty();
        if !chunk.content.is_empty() && self.has_reasoning_field {
            // The server has parted the two already, so a tag is a stray one from a model forced past its end.
            answers = true;
        } else if !chunk.content.is_empty() {
            let kind = self.thinking.feed(chunk.content);
            if kind.retracts {
                (self.reasoning_units, self.first_answer) = (self.units, None);
            }
            answers |= kind.answers;
        }
        if answers {
            self.first_answer.get_or_insert(at);
        }
        if answers || !chunk.content.is_empty() || !chunk.reasoning.is_empty() {
            self.is_reasoning = !answers;
        }
        if self.is_reasoning {
            self.reasoning_units += units;
        }
    }
}
