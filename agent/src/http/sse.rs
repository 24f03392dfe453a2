//! Server-sent events, with every line end that the standard allows.

/// The most that one line or event may hold. A first chunk with the ids of a million-token prompt
/// needs 7 MiB.
const LINE_LIMIT: usize = 16 * 1024 * 1024;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// An event's data, or its first line.
pub(crate) struct Event<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) name: Name,
    /// No further line belongs to it.
    pub(crate) is_whole: bool,
}

/// What the server has called an event so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Name {
    /// As any event without a name is.
    #[default]
    Message,
    Error,
    /// Such as `ping`.
    Other,
}

/// What the reader made of an event's first line.
#[derive(PartialEq)]
pub(crate) enum Taken {
    Whole,
    /// It wants to be offered the event again, once all its lines are there.
    NeedsMoreLines,
}

/// Splits a body into events.
#[derive(Debug, Default)]
pub(crate) struct Events {
    /// The beginning of a line whose end is yet to come.
    line: Vec<u8>,
    /// The lines so far of an event that has several.
    data: Vec<u8>,
    name: Name,
    /// The event has had a line that was taken as all of it.
    was_taken: bool,
    error_comment: Vec<u8>,
    after_return: bool,
}

impl Events {
    /// Offers `take` each event's first line, which is nearly always all of it. So nothing is
    /// copied, and servers that leave out the blank line are understood.
    pub(crate) fn feed(
        &mut self,
        mut bytes: &[u8],
        take: &mut impl FnMut(Event) -> Taken,
    ) -> Result<(), String> {
        while !bytes.is_empty() {
            let ends_crlf = self.after_return && bytes[0] == b'\n';
            self.after_return = false;
            if ends_crlf {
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
                self.read_line(&bytes[..end], take);
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.read_line(&line, take);
            }
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Offers a last line that lacks its line end. Half an event is dropped, as the standard says.
    pub(crate) fn finish(&mut self, take: &mut impl FnMut(Event) -> Taken) {
        let line = std::mem::take(&mut self.line);
        if !line.is_empty() {
            self.read_line(&line, take);
        }
    }

    fn read_line(&mut self, line: &[u8], take: &mut impl FnMut(Event) -> Taken) {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.read_data(data.trim_ascii(), take);
        } else if line.is_empty() {
            self.end_event(take);
        } else if self.name == Name::Error
            && let Some(comment) = line.strip_prefix(b":")
        {
            self.error_comment = comment.trim_ascii().to_vec();
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.name = match name.trim_ascii() {
                b"" | b"message" => Name::Message,
                b"error" => Name::Error,
                _ => Name::Other,
            };
        } else if line == b"event" {
            self.name = Name::Message;
        } else if let Some(data) = line.strip_prefix(b"error:")
            && data.trim_ascii().starts_with(b"{")
        {
            // Not in the standard, but how llama.cpp has long reported errors.
            take(Event {
                data,
                name: Name::Error,
                is_whole: true,
            });
        }
    }

    fn read_data(&mut self, data: &[u8], take: &mut impl FnMut(Event) -> Taken) {
        if data.is_empty() {
            return;
        }
        let event = Event {
            data,
            name: self.name,
            is_whole: false,
        };
        let is_first_line = self.data.is_empty();
        if is_first_line && take(event) == Taken::Whole {
            self.was_taken = true;
            return;
        }
        self.data.extend_from_slice(data);
        self.data.push(b'\n');
    }

    fn end_event(&mut self, take: &mut impl FnMut(Event) -> Taken) {
        let name = std::mem::take(&mut self.name);
        let was_taken = std::mem::take(&mut self.was_taken);
        let comment = std::mem::take(&mut self.error_comment);
        if !self.data.is_empty() {
            take(Event {
                data: &std::mem::take(&mut self.data),
                name,
                is_whole: true,
            });
        } else if name == Name::Error && was_taken {
            take(Event {
                data: b"the server named an event an error",
                name,
                is_whole: true,
            });
        } else if name == Name::Error && !comment.is_empty() {
            // The standard drops an event without data, but older releases of Dynamo tell of an
            // error in its comment.
            take(Event {
                data: &comment,
                name,
                is_whole: true,
            });
        }
    }
}
