//! One HTTP response, as its bytes arrive.

use std::sync::Arc;

use tokenswarm_common::cause::Cause;

use super::body::Body;
use super::expected::Expected;
use super::output::{Batch, Output};
use crate::http::framing::{Framing, Part};

pub(crate) struct Response {
    framing: Framing,
    body: Body,
}

impl Response {
    pub(crate) fn new(expected: Expected) -> Self {
        Self {
            framing: Framing::default(),
            body: Body::new(expected),
        }
    }

    pub(crate) fn find_worker_in(&mut self, header: Option<Arc<str>>) {
        self.framing.worker_header = header;
    }

    pub(crate) fn output(&self) -> &Output {
        &self.body.output
    }

    pub(crate) fn output_mut(&mut self) -> &mut Output {
        &mut self.body.output
    }

    /// Takes the bytes of one read, which arrived at `at`.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], at: u64) -> Batch {
        let mut batch = Batch::default();
        loop {
            match self.framing.next(&mut bytes) {
                Ok(Some(Part::Head(head))) => self.body.begin(head),
                Ok(Some(Part::Body(piece))) => self.body.feed(piece, at, &mut batch),
                Ok(None) => break,
                Err(message) => {
                    self.body.output.fail(Cause::Malformed, message);
                    break;
                }
            }
        }
        if self.framing.has_ended() {
            self.body.end_in_order(at, &mut batch);
        }
        batch
    }

    /// Takes the end of the connection.
    pub(crate) fn close(&mut self, at: u64) -> Batch {
        let mut batch = Batch::default();
        if self.framing.ends_by_closing() {
            self.body.end_in_order(at, &mut batch);
        } else {
            self.body.end(at, &mut batch);
        }
        batch
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.framing.has_ended()
    }

    /// The connection can carry another request.
    pub(crate) fn is_reusable(&self) -> bool {
        self.framing.is_reusable()
    }
}
