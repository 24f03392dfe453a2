//! Makes a pass through a file new to a cache that can't be told to forget. All rows of a pass get
//! one mark, so they keep what they share with each other.

use serde_json::Value;

/// The formats of WAV in which a sample's first bit is inaudible: PCM, float, A-law, mu-law and
/// extensible.
const PLAIN_FORMATS: [u16; 5] = [1, 3, 6, 7, 0xfffe];
const HEADER_BYTES: usize = 12;

/// Puts a few characters before the first text of a row, which is in chat's form.
pub(super) fn mark_text(row: &str, mark: u64) -> String {
    let mut row: Value = serde_json::from_str(row).unwrap_or_default();
    let prefix = format!("[{:06x}] ", mark & 0xff_ffff);
    let first = ["/prompt", "/query", "/messages/0/content"]
        .into_iter()
        .find(|path| row.pointer(path).is_some());
    match first.and_then(|path| row.pointer_mut(path)) {
        Some(Value::String(text)) => text.insert_str(0, &prefix),
        Some(Value::Array(parts)) => {
            for part in parts {
                if let Value::String(input) = part {
                    input.insert_str(0, &prefix);
                } else if let Some(Value::String(text)) = part.get_mut("text") {
                    text.insert_str(0, &prefix);
                    break;
                }
            }
        }
        _ => {}
    }
    row.to_string()
}

/// Flips the lowest bit of some samples in each second of a WAV file, since servers hash each piece
/// of a long one. None if it is of another kind, which stays as it is.
pub(super) fn mark_recording(file: &mut [u8], mark: u64) -> Option<()> {
    let (format, _) = chunk(file, b"fmt ")?;
    let field = |at: usize| Some(u16::from_le_bytes(*file.get(format + at..)?.first_chunk()?));
    let frame_bytes = usize::from(field(12)?).max(1);
    let second_bytes = (usize::from(field(4)?) * frame_bytes).max(frame_bytes);
    if !PLAIN_FORMATS.contains(&field(0)?) {
        return None;
    }
    let (start, end) = chunk(file, b"data")?;
    for second in file[start..end].chunks_mut(second_bytes) {
        for (frame, bit) in second.chunks_exact_mut(frame_bytes).zip(0..u64::BITS) {
            frame[0] ^= u8::from(mark >> bit & 1 == 1);
        }
    }
    Some(())
}

/// Where the content of a RIFF chunk begins and ends.
fn chunk(file: &[u8], name: &[u8; 4]) -> Option<(usize, usize)> {
    let mut at = file.starts_with(b"RIFF").then_some(HEADER_BYTES)?;
    loop {
        let (found, rest) = file.get(at..)?.split_first_chunk::<4>()?;
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        let start = at + 8;
        if found == name {
            return Some((start, start.saturating_add(length).min(file.len())));
        }
        at = start.checked_add(length + length % 2)?;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_first_text_of_a_row_is_marked() {
        let row = json!({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]});
        let marked: Value = serde_json::from_str(&mark_text(&row.to_string(), 0xabc)).unwrap();
        assert_eq!(
            [
                &marked["messages"][0]["content"],
                &marked["messages"][1]["content"]
            ],
            ["[000abc] Be brief.", "Hi"]
        );
    }

    #[test]
    fn a_recording_keeps_its_header_and_changes_by_one_step_at_most() {
        let tone = super::super::tone::wav();
        let mut marked = tone.clone();
        mark_recording(&mut marked, u64::MAX).unwrap();
        assert!(marked != tone && marked[..44] == tone[..44]);
        assert!(tone.iter().zip(&marked).all(|(a, b)| a ^ b <= 1));
    }
}
