//! Lines at the foot of a terminal that are drawn again and again, under a log that scrolls.
//!
//! The cursor rests on the footer's first line, and no mode of the terminal is ever set. So erasing
//! needs no memory of how the lines were wrapped, and a resize or a kill leaves nothing to restore.

use ::console::{Term, truncate_str};

const ERASE_DOWN: &str = "\r\x1b[J";

#[derive(Default)]
pub(crate) struct Footer {
    lines: Vec<String>,
}

impl Footer {
    /// What to write to show these lines instead.
    pub(crate) fn replaced(&mut self, lines: Vec<String>) -> String {
        let erase = self.erase();
        self.lines = lines;
        format!("{erase}{}", self.drawing())
    }

    /// What to write to put this text above it.
    pub(crate) fn under(&self, text: &str) -> String {
        format!("{}{text}{}", self.erase(), self.drawing())
    }

    fn erase(&self) -> &'static str {
        if self.lines.is_empty() {
            ""
        } else {
            ERASE_DOWN
        }
    }

    /// The cursor's own line stays blank, for whatever the user types.
    fn drawing(&self) -> String {
        if self.lines.is_empty() {
            return String::new();
        }
        let (rows, columns) = Term::stderr().size();
        let shown = &self.lines[..self.lines.len().min(usize::from(rows) - 1)];
        let fitted =
            |line: &String| format!("\n{}", truncate_str(line, usize::from(columns) - 1, ""));
        format!(
            "{}\r\x1b[{}A",
            String::from_iter(shown.iter().map(fitted)),
            shown.len()
        )
    }
}
