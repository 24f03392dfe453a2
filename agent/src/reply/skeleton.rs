//! A JSON document without its bulk, as its bytes arrive. A batch of vectors has megabytes of
//! numbers, and only their presence is checked.

use memchr::{memchr, memchr2};

/// Of each string. That is enough for an error's message.
const KEPT_BYTES: usize = 400;

/// A list of numbers becomes `[0]`, and a long string keeps its beginning.
#[derive(Default)]
pub(super) struct Skeleton {
    place: Place,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Outside,
    /// Just after a `[`.
    ListStart,
    Numbers,
    /// With the bytes kept so far.
    Text(usize),
    /// Just after a backslash.
    Escape(usize),
    /// In the part of a string that is left out.
    Cut,
    CutEscape,
}

impl Skeleton {
    pub(super) fn feed(&mut self, mut bytes: &[u8], kept: &mut Vec<u8>) {
        loop {
            let skipped = match self.place {
                Place::Numbers => memchr(b']', bytes),
                Place::Cut => memchr2(b'"', b'\\', bytes),
                _ => Some(0),
            };
            let Some((byte, rest)) = skipped.and_then(|count| bytes[count..].split_first()) else {
                return;
            };
            self.place = self.take(*byte, kept);
            bytes = rest;
        }
    }

    fn take(&self, byte: u8, kept: &mut Vec<u8>) -> Place {
        match (self.place, byte) {
            (Place::ListStart, b'-' | b'0'..=b'9') => {
                kept.push(b'0');
                return Place::Numbers;
            }
            (Place::Cut, b'\\') => return Place::CutEscape,
            (Place::CutEscape, _) => return Place::Cut,
            (Place::Outside | Place::ListStart, b' ' | b'\n' | b'\r' | b'\t') => return self.place,
            _ => kept.push(byte),
        }
        match (self.place, byte) {
            (Place::Outside | Place::ListStart, b'"') => Place::Text(0),
            (Place::Outside | Place::ListStart, b'[') => Place::ListStart,
            (Place::Text(_), b'"') => Place::Outside,
            (Place::Text(length), b'\\') => Place::Escape(length),
            // The four digits that follow must be kept with it.
            (Place::Escape(length), b'u') if length >= KEPT_BYTES - 4 => {
                Place::Text(KEPT_BYTES - 3)
            }
            (Place::Text(length) | Place::Escape(length), _) if length >= KEPT_BYTES => Place::Cut,
            (Place::Text(length) | Place::Escape(length), _) => Place::Text(length + 1),
            _ => Place::Outside,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_shape_stays_and_the_bulk_goes_however_the_bytes_come() {
        let long = |length| format!("{}{}", "a".repeat(length), r#"\u00e9\"]\\"#.repeat(3));
        for length in KEPT_BYTES - 12..KEPT_BYTES + 3 {
            let json = format!(
                r#"{{"a": [ -1.5, 2e-3 ], "b": [[1, 2], []], "c": "{}", "d": "x\"[1]", "e": [null]}}"#,
                long(length)
            );
            for size in [1, 7, json.len()] {
                let mut skeleton = Skeleton::default();
                let mut kept = Vec::new();
                for piece in json.as_bytes().chunks(size) {
                    skeleton.feed(piece, &mut kept);
                }
                let mut found: Value = serde_json::from_slice(&kept).unwrap();
                assert!(
                    found["c"]
                        .take()
                        .as_str()
                        .unwrap()
                        .starts_with(&"a".repeat(KEPT_BYTES - 12))
                );
                assert_eq!(
                    found,
                    json!({"a": [0], "b": [[0], []], "c": null, "d": "x\"[1]", "e": [null]})
                );
            }
        }
    }
}
