//! Server-sent events, with every line end that the standard allows.

/// The most that one line or event may hold. A first chunk with the ids of a million-token prompt needs 7 MiB.
const LINE_LIMIT: usize = 16 * 1024 * 1024;

/// An event's data, or its first line.
pub(super) struct Event<'a> {
    pub(super) data: &'a [u8],
    /// The server named it an error.
    pub(super) is_error: bool,
    /// No further line belongs to it.
    pub(super) is_whole: bool,
}

/// Splits a body into events.
#[derive(Debug, Default)]
pub(super) struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    is_error: bool,
    error_comment: Vec<u8>,
    after_return: bool,
}

impl Events {
    /// Offers `take` each event's first line, which is nearly always all of it. If `take` answers false, it is offered
    /// the whole event later. So nothing is copied, and servers that leave out the blank line are understood.
    pub(super) fn feed(
        &mut self,
        mut bytes: &[u8],
        take: &mut impl FnMut(Event) -> bool,
    ) -> Result<(), String> {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.line.len() + self.data.len() + end.unwrap_or(bytes.len()) > LINE_LIMIT {
                return Err("a line of the stream is over 16 MiB".into());
            }
            let Some(end) = end else {
                self.line.extend_from_slice(bytes);
                break;
            };
            if self.line.is_empty() {
                self.field(&bytes[..end], take);
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.field(&line, take);
            }
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Offers a last line that lacks its line end. Half an event is dropped, as the standard says.
    pub(super) fn finish(&mut self, take: &mut impl FnMut(Event) -> bool) {
        let line = std::mem::take(&mut self.line);
        if !line.is_empty() {
            self.field(&line, take);
        }
    }

    fn field(&mut self, line: &[u8], take: &mut impl FnMut(Event) -> bool) {
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
            let first = self.data.is_empty();
            if !(data.is_empty()
                || (first
                    && take(Event {
                        data,
                        is_error: self.is_error,
                        is_whole: false,
                    })))
            {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            }
        } else if line.is_empty() {
            let is_error = std::mem::take(&mut self.is_error);
            // The standard drops an event without data, but that is how older releases of Dynamo tell of an error.
            let comment = std::mem::take(&mut self.error_comment);
            if !self.data.is_empty() || is_error {
                let data = if self.data.is_empty() {
                    comment
                } else {
                    std::mem::take(&mut self.data)
                };
                take(Event {
                    data: &data,
                    is_error,
                    is_whole: true,
                });
            }
        } else if let Some(comment) = line.strip_prefix(b":").filter(|_| self.is_error) {
            self.error_comment = comment.trim_ascii().to_vec();
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error = name.trim_ascii() == b"error";
        } else if let Some(data) = line.strip_prefix(b"error:") {
            // Not in the standard, but how llama.cpp has long reported errors.
            take(Event {
                data,
                is_error: true,
                is_whole: true,
            });
        }
    }
}
