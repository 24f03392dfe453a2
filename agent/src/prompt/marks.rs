//! Makes a pass through a file new to a cache that can't be told to forget. All rows of a pass get
//! one mark, so they keep what they share with each other.

use serde_json::Value;

use tokenswarm_common::wav::Wav;

/// Puts a few characters before the first text of a row, which is in chat's form. A template may put the
/// tools in front of that, so the first of those gets them too.
pub(super) fn mark_text(row: &str, mark: u64) -> String {
    let mut row: Value = serde_json::from_str(row).unwrap_or_default();
    let prefix = format!("[{:06x}] ", mark & 0xff_ffff);
    if let Some(Value::Object(tool)) = row.pointer_mut("/tools/0/function") {
        let description = tool
            .get("description")
            .and_then(Value::as_str)
            .unwrap_or_default();
        tool.insert(
            "description".into(),
            format!("{prefix}{description}").into(),
        );
    }
    let first = ["/query", "/prompt", "/messages/0/content"]
        .into_iter()
        .find(|path| row.pointer(path).is_some());
    match first.and_then(|path| row.pointer_mut(path)) {
        Some(Value::String(text)) => text.insert_str(0, &prefix),
        Some(Value::Array(parts))
            if parts
                .first()
                .is_some_and(|part| part.is_object() && part["text"].is_null()) =>
        {
            parts.insert(0, serde_json::json!({"type": "text", "text": prefix}));
        }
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
    let wav = Wav::of(file)?;
    for second in file[wav.samples].chunks_mut(wav.second_bytes) {
        for (frame, bit) in second.chunks_exact_mut(wav.frame_bytes).zip(0..u64::BITS) {
            frame[0] ^= u8::from(mark >> bit & 1 == 1);
        }
    }
    Some(())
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
    fn tools_and_images_that_come_first_are_behind_a_mark() {
        let row = json!({"tools": [{"function": {"name": "f", "description": "Adds."}}], "messages": [{"content": [{"image_url": {}}]}]});
        let marked: Value = serde_json::from_str(&mark_text(&row.to_string(), 1)).unwrap();
        assert_eq!(
            marked["tools"][0]["function"]["description"],
            "[000001] Adds."
        );
        assert_eq!(marked["messages"][0]["content"][0]["text"], "[000001] ");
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
