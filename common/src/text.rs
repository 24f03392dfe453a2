//! Text from users and servers: decoding it, and keeping it from acting as anything but text.

use std::io::{self, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// One line of at most `limit` characters, free of whatever could steer a terminal or reorder what
/// is shown.
pub fn one_line(text: &str, limit: usize) -> String {
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || steers(c))
        .filter(|word| !word.is_empty())
        .collect();
    let line = words.join(" ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// Keeps the lines, and puts a blank for whatever could steer a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c| c != '\n' && steers(c), " ")
}

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The first `count` bytes, and a reader that still gives them all.
pub fn peek<R: Read>(mut source: R, count: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    source.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(source)))
}

/// UTF-8, from a file in UTF-8 or UTF-16. All of users' files are decoded here. Bytes that are
/// neither pass through, for the caller to refuse.
pub fn decode(source: impl Read) -> io::Result<impl Read> {
    // Without a byte-order mark, UTF-16 shows by the zero beside a first character in ASCII.
    let (start, source) = peek(source, 2)?;
    let unmarked = match start[..] {
        [1..=127, 0] => Some(UTF_16LE),
        [0, 1..=127] => Some(UTF_16BE),
        _ => None,
    };
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source))
}

/// A whole file of at most `limit` bytes, with LF for every kind of line end.
pub fn read(source: io::Result<impl Read>, limit: u64) -> Result<String, String> {
    let text = String::from_utf8(read_bytes(source, limit)?)
        .map_err(|_| "it is neither UTF-8 nor UTF-16; save it as UTF-8")?;
    Ok(with_plain_line_ends(&text))
}

/// Reads a log, in which other programs' lines may hold any bytes.
pub fn read_lossy(source: io::Result<impl Read>, limit: u64) -> Result<String, String> {
    Ok(with_plain_line_ends(&String::from_utf8_lossy(&read_bytes(
        source, limit,
    )?)))
}

fn read_bytes(source: io::Result<impl Read>, limit: u64) -> Result<Vec<u8>, String> {
    let mut source = source.map_err(|error| error.to_string())?.take(limit + 1);
    let mut bytes = Vec::new();
    decode(&mut source)
        .and_then(|mut text| text.read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if source.limit() == 0 {
        return Err(format!("it is over {} MiB", limit >> 20));
    }
    Ok(bytes)
}

fn with_plain_line_ends(text: &str) -> String {
    // An editor may add a mark to a file that has one.
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// An error and its causes, each said once.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// As a shell would take it for one word.
pub fn shell_word(word: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted.expect("only a NUL can be refused").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_ends_become_spaces() {
        assert_eq!(
            one_line("a\x1b[2Jb\r\n\u{2028}c\u{202e}d", 99),
            "a [2Jb c d"
        );
        assert_eq!(one_line("ééééé", 3), "ééé…");
    }

    #[test]
    fn every_encoding_reads_alike_with_and_without_a_mark() {
        for (text, expected) in [("a é\r\n😀\r", "a é\n😀\n"), ("a", "a"), ("", "")] {
            for mark in ["", "\u{feff}", "\u{feff}\u{feff}"] {
                let saved = format!("{mark}{text}");
                let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for bytes in [saved.as_bytes(), &little, &big] {
                    assert_eq!(read(Ok(bytes), 99).as_deref(), Ok(expected), "{bytes:?}");
                }
            }
        }
    }

    #[test]
    fn other_encodings_and_files_past_the_limit_are_refused() {
        assert!(
            read(Ok(&b"caf\xe9"[..]), 99)
                .unwrap_err()
                .contains("save it as UTF-8")
        );
        assert!(read(Ok(&b"1234"[..]), 4).is_ok());
        assert!(read(Ok(&b"12345"[..]), 4).unwrap_err().contains("over"));
    }
}
