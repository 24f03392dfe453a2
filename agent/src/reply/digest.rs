//! All that decoding a response yields, for tests and the fuzzer to compare.

use tokenswarm_common::cause::Failure;

use super::expected::Expected;
use super::response::Response;
use crate::api::Usage;

#[derive(Debug, PartialEq)]
pub(crate) struct Digest {
    pub(crate) chunks: u64,
    pub(crate) units: u64,
    pub(crate) is_counted: bool,
    pub(crate) reasoning_units: u64,
    pub(crate) has_answer: bool,
    pub(crate) has_looped: bool,
    pub(crate) usage: Usage,
    pub(crate) outcome: Option<Result<(), Failure>>,
}

/// Decodes a response that comes in these reads, and then the end of the connection.
pub(crate) fn digest_of<'a>(
    expected: Expected,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> Digest {
    let mut response = Response::new(expected);
    let mut chunks = 0;
    for read in reads {
        // Nothing is read after a failure.
        if response.output().failure().is_none() {
            chunks += response.feed(read, 0).chunks;
        }
    }
    chunks += response.close(0).chunks;
    let output = response.output();
    Digest {
        chunks,
        units: output.units,
        is_counted: output.is_counted,
        reasoning_units: output.reasoning_units,
        has_answer: output.first_answer.is_some(),
        has_looped: output.has_looped(),
        usage: output.usage,
        outcome: output.outcome.clone(),
    }
}
