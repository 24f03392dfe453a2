//! A response's body: a stream of events, one document, or whatever the server sent in its place.

use std::borrow::Cow;
use std::ops::Range;

use tokenswarm_common::address::worker_name;
use tokenswarm_common::api::Task;
use tokenswarm_common::cause::{Cause, Failure};

use super::expected::Expected;
use super::output::{Batch, Output};
use super::skeleton::Skeleton;
use crate::api::{self, Codec, Event};
use crate::http::failure::{self, BODY_LIMIT};
use crate::http::notices::Notices;
use crate::http::sse::{self, Events, Name, Taken};

/// What servers send as an event's data only to keep the connection alive.
const KEEP_ALIVES: [&str; 6] = ["ping", "keep-alive", "keepalive", "heartbeat", "null", ""];

/// Of a whole reply, without its vectors.
const DOCUMENT_LIMIT: usize = 16 << 20;

pub(crate) struct Body {
    pub(super) output: Output,
    codec: &'static dyn Codec,
    head: Option<Notices>,
    events: Events,
    /// Its first bytes, until it has proved to be a stream. They explain a failure.
    start: Vec<u8>,
    expected: Expected,
    /// A whole reply so far.
    document: Vec<u8>,
    skeleton: Skeleton,
}

impl Body {
    pub(super) fn new(expected: Expected) -> Self {
        Self {
            output: Output::expecting(expected),
            codec: api::codec(expected.api),
            expected,
            document: Vec::new(),
            skeleton: Skeleton::default(),
            head: None,
            events: Events::default(),
            start: Vec::new(),
        }
    }

    /// Reads a body that is there whole, in the pieces in which it came and with their times. Also
    /// gives when its first and last tokens came.
    pub(crate) fn read_whole<'a>(
        expected: Expected,
        head: Notices,
        pieces: impl Iterator<Item = (&'a [u8], u64)>,
    ) -> (Output, Range<u64>) {
        let mut body = Self::new(expected);
        body.begin(head);
        let mut tokens = None;
        for (bytes, at) in pieces {
            let mut batch = Batch::default();
            body.feed(bytes, at, &mut batch);
            if batch.chunks > 0 {
                tokens.get_or_insert(at..at).end = at;
            }
        }
        body.end_in_order(0, &mut Batch::default());
        (body.output, tokens.unwrap_or_default())
    }

    pub(super) fn begin(&mut self, head: Notices) {
        self.output.is_replayed = head.is_replayed;
        self.output.worker = head.worker.as_deref().map(worker_name);
        self.head = Some(head);
    }

    pub(super) fn feed(&mut self, bytes: &[u8], at: u64, batch: &mut Batch) {
        let is_ok = self.is_ok();
        if is_ok && self.expected.is_whole {
            return self.add_to_document(bytes);
        }
        if is_ok {
            let mut take =
                |event: sse::Event| take_event(self.codec, &mut self.output, event, at, batch);
            if let Err(message) = self.events.feed(bytes, &mut take) {
                self.output.fail(Cause::Malformed, message);
            }
        }
        if !self.output.has_events {
            let room = BODY_LIMIT - self.start.len();
            self.start
                .extend_from_slice(&bytes[..bytes.len().min(room)]);
            if !is_ok && self.start.len() == BODY_LIMIT {
                self.end(at, batch);
            }
        }
    }

    fn is_ok(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.status == 200)
    }

    fn add_to_document(&mut self, bytes: &[u8]) {
        if self.output.outcome.is_some() {
            return;
        }
        match self.expected.api.task() {
            Task::Pool => self.skeleton.feed(bytes, &mut self.document),
            Task::Generate | Task::Transcribe => self.document.extend_from_slice(bytes),
        }
        if self.document.len() > DOCUMENT_LIMIT {
            self.output
                .fail(Cause::Malformed, "the reply is over 16 MiB");
        }
    }

    fn read_document(&mut self, at: u64, batch: &mut Batch) -> Result<(), Failure> {
        let document = std::mem::take(&mut self.document);
        let text = String::from_utf8_lossy(&document);
        let malformed = |what: &str| {
            Failure::new(
                Cause::Malformed,
                format!("{what}: {}", failure::message_in(&document)),
            )
        };
        let mut delta = match self.codec.decode_whole(&text) {
            Ok(Event::Delta(delta)) => delta,
            Ok(Event::Error | Event::Done) => return Err(failure::of_event(&document)),
            Err(error) if error.is_eof() => {
                return Err(Failure::new(
                    Cause::Cut,
                    "the connection closed before the reply's end",
                ));
            }
            Err(_) if text.starts_with("data:") || text.starts_with("event:") => {
                return Err(malformed(
                    "the reply is a stream, though none was asked for",
                ));
            }
            Err(_) => return Err(malformed("the reply isn't this API's")),
        };
        if let Some(results) = delta.results
            && results < self.expected.results.into()
        {
            return Err(Failure::new(
                Cause::Malformed,
                format!(
                    "only {results} of {} inputs got their vector or score",
                    self.expected.results
                ),
            ));
        }
        if delta.finish.is_none() && delta.content.is_empty() && delta.usage.output.is_none() {
            return Err(malformed("the reply isn't this API's"));
        }
        if delta.finish.is_none() && self.codec.needs_finish_reason() {
            return Err(aborted());
        }
        delta.usage.prompt = delta
            .usage
            .prompt
            .or(self.head.as_ref().and_then(|head| head.input_tokens));
        self.output.add_whole(&delta, at, batch);
        Ok(())
    }

    /// The response has ended where its framing says.
    pub(super) fn end_in_order(&mut self, at: u64, batch: &mut Batch) {
        self.output.has_finish_reason |= self.output.has_segments;
        self.end(at, batch);
    }

    pub(super) fn end(&mut self, at: u64, batch: &mut Batch) {
        if self.is_ok() && self.expected.is_whole && self.output.outcome.is_none() {
            let outcome = self.read_document(at, batch);
            return self.output.end(outcome);
        }
        self.events
            .finish(&mut |event| take_event(self.codec, &mut self.output, event, at, batch));
        let outcome = if self.output.has_finish_reason {
            self.output.count_if_empty(batch);
            Ok(())
        } else {
            Err(self.why_unfinished())
        };
        self.output.end(outcome);
    }

    fn why_unfinished(&self) -> Failure {
        let start = self.start.trim_ascii();
        let is_document =
            !self.output.has_events && (start.starts_with(b"{") || start.starts_with(b"<"));
        let Some(head) = &self.head else {
            return Failure::new(Cause::Cut, "the connection closed before any reply");
        };
        match head.status {
            200 if !is_document => Failure::new(
                Cause::Cut,
                "the stream ended without a finish reason or [DONE]",
            ),
            200 if failure::is_error(start) => failure::of_event(&self.start),
            200 => Failure::new(
                Cause::Malformed,
                format!(
                    "the reply is not a stream, which --no-stream would measure: {}",
                    failure::message_in(&self.start)
                ),
            ),
            _ => failure::of_status(head, &self.start),
        }
    }
}

fn take_event(
    codec: &dyn Codec,
    output: &mut Output,
    event: sse::Event,
    at: u64,
    batch: &mut Batch,
) -> Taken {
    output.has_events = true;
    if output.outcome.is_some() {
        return Taken::Whole;
    }
    // Checking for valid UTF-8 is several times as fast as the lossy decoder is on it.
    let data = match std::str::from_utf8(event.data) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => String::from_utf8_lossy(event.data),
    };
    let is_error = event.name == Name::Error;
    match codec.decode(&data) {
        Ok(Event::Done)
            if (codec.needs_finish_reason() || output.needs_finish_reason)
                && !output.has_finish_reason =>
        {
            output.end(Err(aborted()))
        }
        Ok(Event::Done) => {
            output.count_if_empty(batch);
            output.end(Ok(()))
        }
        Ok(Event::Delta(delta)) if !is_error => output.add(&delta, at, batch),
        Err(_) if !is_error && is_keep_alive(&data) => {}
        Err(_) if !event.is_whole => return Taken::NeedsMoreLines,
        Err(_) if event.name == Name::Other => {}
        Err(error) if !is_error => {
            let said = failure::message_in(event.data);
            output.fail(
                Cause::Malformed,
                format!("an event is not a chunk ({error}): {said}"),
            );
        }
        Ok(Event::Error | Event::Delta(_)) | Err(_) => {
            output.end(Err(failure::of_event(event.data)))
        }
    }
    Taken::Whole
}

fn aborted() -> Failure {
    Failure::new(
        Cause::StreamError,
        "the reply ended without a stop reason, as an aborted one does",
    )
}

fn is_keep_alive(data: &str) -> bool {
    let word = data.trim_matches([':', '"', ' ', '\n']);
    KEEP_ALIVES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(word))
}
