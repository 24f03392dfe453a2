//! An MP3's length, by its frames. Its header need not tell that, and its first frame's bit rate
//! may be far from the rest's.

/// Of layer III, by their codes: in MPEG 1, and in MPEG 2 and 2.5.
const KBITS_1: [u32; 15] = [
    0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320,
];
const KBITS_2: [u32; 15] = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
const SAMPLE_RATES_1: [u32; 3] = [44_100, 48_000, 32_000];
const SYNC_AND_LAYER: (u8, u8) = (0b1110_0110, 0b1110_0010);

struct Frame {
    bytes: usize,
    seconds: f64,
}

/// None unless one begins here.
fn frame(bytes: &[u8]) -> Option<Frame> {
    let [0xff, kind, rates, ..] = *bytes else {
        return None;
    };
    if kind & SYNC_AND_LAYER.0 != SYNC_AND_LAYER.1 {
        return None;
    }

    let (kbits, samples, halvings) = match kind >> 3 & 0b11 {
        0b11 => (KBITS_1, 1152, 0),
        0b10 => (KBITS_2, 576, 1),
        0b00 => (KBITS_2, 576, 2),
        _ => return None,
    };
    let kbits = *kbits
        .get(usize::from(rates >> 4))
        .filter(|kbits| **kbits > 0)?;
    let sample_rate = SAMPLE_RATES_1.get(usize::from(rates >> 2 & 0b11))? >> halvings;
    let padding = u32::from(rates >> 1 & 1);
    Some(Frame {
        bytes: (samples / 8 * kbits * 1000 / sample_rate + padding) as usize,
        seconds: f64::from(samples) / f64::from(sample_rate),
    })
}

/// Bytes of a tag may look like a frame, so one counts only beside another.
pub(crate) fn length_s(mut bytes: &[u8]) -> f64 {
    let mut seconds = 0.0;
    let mut follows_a_frame = false;
    while !bytes.is_empty() {
        let found = frame(bytes).and_then(|frame| Some((frame.seconds, bytes.get(frame.bytes..)?)));
        let found = found.filter(|(_, rest)| follows_a_frame || frame(rest).is_some());
        follows_a_frame = found.is_some();
        let (length_s, rest) = found.unwrap_or((0.0, &bytes[1..]));
        seconds += length_s;
        bytes = rest;
    }
    seconds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_of_any_bit_rate_are_equally_long() {
        // At 48 kHz a frame is 24 ms: 96 bytes at 32 kbit/s, and 960 at 320.
        let frame = |code: u8, bytes: usize| {
            [&[0xff, 0xfb, code << 4 | 0b0100][..], &vec![0; bytes - 3]].concat()
        };
        let file = [
            b"ID3 a tag".to_vec(),
            frame(1, 96).repeat(10),
            frame(14, 960).repeat(40),
            b"TAG".to_vec(),
        ]
        .concat();
        assert!((length_s(&file) - 1.2).abs() < 1e-9);
    }
}
