//! A shell command in lines that can be pasted.

use console::measure_text_width;
use tokenswarm_common::text::harmless;

use super::INDENT;

const CONTINUED: &str = " \\";

/// A word is never broken, so a long path may pass the width.
pub(super) fn lines(command: &str, width: usize) -> Vec<String> {
    let command = harmless(&command.replace("\\\n", " ")).replace('\n', " ");
    let room = width.saturating_sub(2 * INDENT.len() + CONTINUED.len());
    let mut lines: Vec<String> = Vec::new();
    for piece in pieces(&command, room) {
        match lines.last_mut() {
            None => lines.push(format!("{INDENT}{piece}")),
            Some(line) if measure_text_width(&format!("{line} {piece}{CONTINUED}")) <= width => {
                *line += &format!(" {piece}");
            }
            Some(line) => {
                *line += CONTINUED;
                lines.push(format!("{INDENT}{INDENT}{piece}"));
            }
        }
    }
    lines
}

/// Words, with a flag and its value as one where both fit in `room`.
fn pieces(command: &str, room: usize) -> Vec<String> {
    let mut pieces: Vec<String> = Vec::new();
    let mut is_after_flag = false;
    for part in command.split(' ') {
        let is_flag = part.starts_with('-');
        match pieces.last_mut() {
            Some(last) if is_inside_a_word(last) => *last += &format!(" {part}"),
            _ if part.is_empty() => continue,
            Some(last) if is_after_flag && !is_flag && last.len() + part.len() < room => {
                *last += &format!(" {part}")
            }
            _ => pieces.push(part.into()),
        }
        is_after_flag = is_flag;
    }
    pieces
}

/// A quote is still open at its end.
fn is_inside_a_word(text: &str) -> bool {
    shlex::split(text).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_the_same_words_at_any_width() {
        let command =
            r#"vllm serve m --config '{"a":  1, "b": 2}' --name it\ is --max-num-seqs 64 -q"#;
        for width in 20..90 {
            assert_eq!(
                shlex::split(&lines(command, width).join("\n").replace("\\\n", "")),
                shlex::split(command)
            );
        }
        assert_eq!(
            lines("tokenswarm run --url gpu-01:8000", 30),
            ["  tokenswarm run \\", "    --url gpu-01:8000"]
        );
    }
}
