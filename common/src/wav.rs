//! Where a WAV file has its sound.

use std::ops::Range;

/// Those with frames of one size: PCM, float, A-law, mu-law and extensible.
const PLAIN_FORMATS: [u16; 5] = [1, 3, 6, 7, 0xfffe];
const HEADER_BYTES: usize = 12;

pub struct Wav {
    pub samples: Range<usize>,
    pub frame_bytes: usize,
    pub second_bytes: usize,
}

impl Wav {
    /// None for any other file, and for a compressed one.
    pub fn of(file: &[u8]) -> Option<Self> {
        let format = file.get(chunk(file, b"fmt ")?)?;
        let field = |at: usize| Some(u16::from_le_bytes(*format.get(at..)?.first_chunk()?));
        let frames_per_s = u32::from_le_bytes(*format.get(4..)?.first_chunk()?);
        let frame_bytes = usize::from(field(12)?);
        let second_bytes = frames_per_s as usize * frame_bytes;
        (PLAIN_FORMATS.contains(&field(0)?) && second_bytes > 0).then_some(Self {
            samples: chunk(file, b"data")?,
            frame_bytes,
            second_bytes,
        })
    }
}

/// A writer into a pipe can't go back to put in the last chunk's length, and leaves 0 or the largest.
fn chunk(file: &[u8], name: &[u8; 4]) -> Option<Range<usize>> {
    let mut at = (file.get(8..HEADER_BYTES)? == b"WAVE").then_some(HEADER_BYTES)?;
    loop {
        let (found, rest) = file.get(at..)?.split_first_chunk::<4>()?;
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        let start = at + 8;
        if found == name {
            let end = if length == 0 {
                usize::MAX
            } else {
                start.saturating_add(length)
            };
            return Some(start..end.min(file.len()));
        }
        at = start.checked_add(length + length % 2)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mu_law_from_a_pipe_has_all_its_sound() {
        let format = b"\x07\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0";
        for length in [[0; 4], [0xff; 4]] {
            let file = [
                &b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0"[..],
                format,
                b"data",
                &length,
                &[0; 4000],
            ]
            .concat();
            let wav = Wav::of(&file).unwrap();
            assert_eq!((wav.samples.len(), wav.second_bytes), (4000, 8000));
        }
    }
}
