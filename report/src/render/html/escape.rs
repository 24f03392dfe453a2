//! Plain text in markup.

use crate::document::lines;

pub(super) fn escape(text: &str) -> String {
    let line = |line: String| {
        line.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
    };
    lines(text).map(line).collect::<Vec<_>>().join("<br>")
}
