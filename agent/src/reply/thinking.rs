//! Finds reasoning that comes inside the content, between `<think>` and `</think>`.

const OPEN: &[u8] = b"<think>";
const CLOSE: &[u8] = b"</think>";

/// What a piece of content turned out to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Kind {
    /// It holds part of the answer.
    pub(super) answers: bool,
    /// What came before was reasoning after all. Some templates put the opening tag in the prompt.
    pub(super) retracts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Untagged,
    Inside,
    JustClosed,
    Answering,
}

/// Follows one reply's content, however its tags are split over chunks.
#[derive(Debug, Default)]
pub(super) struct Thinking {
    state: State,
    matched: usize,
}

impl Thinking {
    /// Takes content with its JSON escapes.
    pub(super) fn feed(&mut self, content: &str) -> Kind {
        let mut retracts = false;
        let mut rest = content.as_bytes();
        while self.state != State::Answering
            && let Some(byte) = unescape(&mut rest)
        {
            match self.state {
                State::Start if self.matched == 0 && byte.is_ascii_whitespace() => {}
                State::Start if byte == OPEN[self.matched] => {
                    self.matched += 1;
                    if self.matched == OPEN.len() {
                        self.state = State::Inside;
                        self.matched = 0;
                        retracts = true;
                    }
                }
                State::Start => {
                    self.state = State::Untagged;
                    self.matched = if self.matched == 1 && byte == b'/' {
                        2
                    } else {
                        0
                    };
                }
                State::Untagged | State::Inside => {
                    self.matched = if byte == CLOSE[self.matched] {
                        self.matched + 1
                    } else {
                        usize::from(byte == b'<')
                    };
                    if self.matched == CLOSE.len() {
                        self.state = State::JustClosed;
                        retracts = true;
                    }
                }
                State::JustClosed if byte.is_ascii_whitespace() => {}
                State::JustClosed | State::Answering => self.state = State::Answering,
            }
        }
        Kind {
            answers: !matches!(self.state, State::Inside | State::JustClosed),
            retracts,
        }
    }
}

/// The next byte, with the escapes undone that a tag or a blank can have. Go's encoder escapes
/// angle brackets.
fn unescape(rest: &mut &[u8]) -> Option<u8> {
    let (byte, length) = match **rest {
        [b'\\', b'u', b'0', b'0', b'3', b'c' | b'C', ..] => (b'<', 6),
        [b'\\', b'u', b'0', b'0', b'3', b'e' | b'E', ..] => (b'>', 6),
        [b'\\', b'n' | b'r' | b't', ..] => (b' ', 2),
        [b'\\', escaped, ..] => (escaped, 2),
        [byte, ..] => (byte, 1),
        [] => return None,
    };
    *rest = &rest[length..];
    Some(byte)
}
