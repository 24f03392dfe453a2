//! Keeps text from users and servers from acting as anything but text.

use std::io::Read;

/// One line of at most `limit` characters, free of whatever could steer a terminal or reorder what is shown.
pub fn one_line(text: &str, limit: usize) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || steers(c))
        .filter(|w| !w.is_empty())
        .collect();
    let line = words.join(" ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// Reads at most `limit` bytes of text as editors and shells save it: UTF-8 or UTF-16, with any line ends.
pub fn read(source: std::io::Result<impl Read>, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > limit {
        return Err(format!("it is over {} MiB", limit >> 20));
    }
    let wide = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        }
        _ => None,
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or("it is neither UTF-8 nor UTF-16; save it as UTF-8")?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// An error and its causes, each said once.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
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
}
