//! A response's body: a stream of events, or whatever the server sent in its place.

use std::borrow::Cow;

use tokenswarm_common::api::Api;
use tokenswarm_common::cause::{Cause, Failure};

use super::output::{Batch, Output};
use crate::api::{self, Codec, Event};
use crate::http::failure::{self, BODY_LIMIT};
use crate::http::notices::Notices;
use crate::http::sse::{self, Events, Name, Taken};

/// What servers send as an event's data only to keep the connection alive.
const KEEP_ALIVES: [&str; 6] = ["ping", "keep-alive", "keepalive", "heartbeat", "null", ""];

pub(crate) struct Body {
    pub(super) output: Output,
    codec: &'static dyn Codec,
    head: Option<Notices>,
    events: Events,
    /// Its first bytes, until it has proved to be a stream. They explain a failure.
    start: Vec<u8>,
}

impl Body {
    pub(super) fn new(api: Api, max_tokens: u32) -> Self {
        Self {
            output: Output::new(max_tokens),
            codec: api::codec(api),
            head: None,
            events: Events::default(),
            start: Vec::new(),
        }
    }

    /// Reads a body that is there whole.
    pub(crate) fn read_whole(api: Api, max_tokens: u32, head: Notices, bytes: &[u8]) -> Output {
        let mut body = Self::new(api, max_tokens);
        body.begin(head);
        body.feed(bytes, 0, &mut Batch::default());
        body.end(0, &mut Batch::default());
        body.output
    }

    pub(super) fn begin(&mut self, head: Notices) {
        self.output.is_replayed = head.is_replayed;
        self.head = Some(head);
    }

    pub(super) fn feed(&mut self, bytes: &[u8], at: u64, batch: &mut Batch) {
        let is_ok = self.head.as_ref().is_some_and(|head| head.status == 200);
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

    pub(super) fn end(&mut self, at: u64, batch: &mut Batch) {
        self.events
            .finish(&mut |event| take_event(self.codec, &mut self.output, event, at, batch));
        let outcome = if self.output.has_finish_reason {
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
                    "the reply is no stream: {}",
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
        Ok(Event::Done) => output.end(Ok(())),
        Ok(Event::Delta(delta)) if !is_error => output.add(&delta, at, batch),
        Err(_) if !is_error && is_keep_alive(&data) => {}
        Err(_) if !event.is_whole => return Taken::NeedsMoreLines,
        Err(_) if event.name == Name::Other => {}
        Err(error) if !is_error => {
            let said = failure::message_in(event.data);
            output.fail(
                Cause::Malformed,
                format!("an event is no chunk ({error}): {said}"),
            );
        }
        Ok(Event::Error | Event::Delta(_)) | Err(_) => {
            output.end(Err(failure::of_event(event.data)))
        }
    }
    Taken::Whole
}

fn is_keep_alive(data: &str) -> bool {
    let word = data.trim_matches([':', '"', ' ', '\n']);
    KEEP_ALIVES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(word))
}
