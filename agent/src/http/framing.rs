//! HTTP/1.1 response framing. It hands out slices of the caller's buffer, so a read's bytes keep
//! the read's stamp.

use std::sync::Arc;

use super::notices::Notices;

/// The most that a response's head, a chunk's size line or its trailers may hold.
const HEAD_LIMIT: usize = 64 * 1024;
const MOST_HEADERS: usize = 128;

/// A piece of a response.
#[derive(Debug, PartialEq)]
pub(crate) enum Part<'a> {
    Head(Notices),
    Body(&'a [u8]),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Sized(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    Ended,
}

/// Decodes one response.
#[derive(Debug, Default)]
pub(crate) struct Framing {
    state: State,
    unfinished: Vec<u8>,
    keep_alive: bool,
    /// The header that the user says names the worker.
    pub(crate) worker_header: Option<Arc<str>>,
}

impl Framing {
    /// Takes the next part off the front of `input`; none when more bytes are needed or the
    /// response has ended.
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, String> {
        while !input.is_empty() {
            match self.state {
                State::Ended => {
                    self.keep_alive = false;
                    break;
                }
                State::UntilClose => return Ok(Some(Part::Body(std::mem::take(input)))),
                State::Sized(left) | State::Chunk(left) => {
                    let (body, rest) = input.split_at(left.min(input.len() as u64) as usize);
                    *input = rest;
                    self.state = match (self.state, left - body.len() as u64) {
                        (State::Sized(_), 0) => State::Ended,
                        (State::Sized(_), left) => State::Sized(left),
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::Chunk(left),
                    };
                    return Ok(Some(Part::Body(body)));
                }
                State::ChunkEnd
                    if self.unfinished.is_empty()
                        && let Some(rest) = input.strip_prefix(b"\r\n") =>
                {
                    *input = rest;
                    self.state = State::ChunkSize;
                }
                State::ChunkSize
                    if self.unfinished.is_empty()
                        && let Some((size, rest)) = usual_chunk_size(input) =>
                {
                    *input = rest;
                    self.state = State::Chunk(size);
                }
                State::Head | State::ChunkSize | State::ChunkEnd | State::Trailers => {
                    if let Some(notices) = self.line(input)? {
                        return Ok(Some(Part::Head(notices)));
                    }
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    /// The connection's end is the body's.
    pub(crate) fn ends_by_closing(&self) -> bool {
        self.state == State::UntilClose
    }

    /// The connection can carry another request.
    pub(crate) fn is_reusable(&self) -> bool {
        self.has_ended() && self.keep_alive
    }

    fn line(&mut self, input: &mut &[u8]) -> Result<Option<Notices>, String> {
        let (piece, rest) =
            input.split_at(memchr::memchr(b'\n', input).map_or(input.len(), |end| end + 1));
        *input = rest;
        self.unfinished.extend_from_slice(piece);
        let text = self.unfinished.as_slice();
        if text.len() > HEAD_LIMIT {
            return Err("the response's head or framing is over 64 KiB".into());
        }
        if self.state == State::Head && !b"HTTP/".starts_with(&text[..text.len().min(5)]) {
            return Err(
                "the reply isn't HTTP/1; check the URL's port, and whether it needs https".into(),
            );
        }
        let ends_block = text.ends_with(b"\n\r\n") || text.ends_with(b"\n\n");
        self.state = match self.state {
            _ if !text.ends_with(b"\n") => return Ok(None),
            State::Head if ends_block => return self.head(),
            State::Trailers if ends_block || text.trim_ascii().is_empty() => State::Ended,
            State::Head | State::Trailers => return Ok(None),
            State::ChunkEnd if text.trim_ascii().is_empty() => State::ChunkSize,
            State::ChunkSize => match chunk_size(text) {
                Some(0) => State::Trailers,
                Some(size) => State::Chunk(size),
                None => return Err("the response has a bad chunk size".into()),
            },
            _ => return Err("a chunk of the response is longer than its size".into()),
        };
        self.unfinished.clear();
        Ok(None)
    }

    fn head(&mut self) -> Result<Option<Notices>, String> {
        let text = std::mem::take(&mut self.unfinished);
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&text)
            .map_err(|error| format!("the response has a bad head: {error}"))?;
        let status = head.code.ok_or("the response has no status")?;
        if status < 200 {
            return Ok(None);
        }
        let header = |name: &str| {
            let found = head
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| {
                String::from_utf8_lossy(header.value)
                    .trim()
                    .to_ascii_lowercase()
            })
        };
        if let Some(coding) =
            header("content-encoding").filter(|coding| status == 200 && coding != "identity")
        {
            return Err(format!(
                "the stream is compressed with {coding}; turn that off in the proxy"
            ));
        }
        self.keep_alive = head.version == Some(1)
            && !header("connection").is_some_and(|value| value.contains("close"));
        self.state = match header("content-length").map(|length| length.parse()) {
            _ if matches!(status, 204 | 304) => State::Ended,
            _ if header("transfer-encoding").is_some_and(|coding| coding.ends_with("chunked")) => {
                State::ChunkSize
            }
            Some(Ok(0)) => State::Ended,
            Some(Ok(length)) => State::Sized(length),
            Some(Err(_)) => return Err("the response has a bad Content-Length".into()),
            None => State::UntilClose,
        };
        let mut notices = Notices::new(status, header);
        if let Some(worker) = self.worker_header.as_deref().and_then(header) {
            notices.worker = Some(worker);
        }
        Ok(Some(notices))
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|byte| *byte == b';').next()?.trim_ascii();
    u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}

/// A whole line of up to four digits that begins a chunk, and what follows it. It needs no copy.
fn usual_chunk_size(input: &[u8]) -> Option<(u64, &[u8])> {
    const MOST_DIGITS: usize = 4;
    let mut size = 0;
    for (place, byte) in input.iter().enumerate().take(MOST_DIGITS + 1) {
        match char::from(*byte).to_digit(16) {
            Some(digit) => size = 16 * size + u64::from(digit),
            None if size > 0 => return Some((size, input[place..].strip_prefix(b"\r\n")?)),
            None => break,
        }
    }
    None
}
