//! A recording for the requests that only try a server out.

use std::f64::consts::TAU;

const SAMPLES_PER_S: u32 = 16_000;
const BYTES_A_SAMPLE: u16 = 2;
const LOUDNESS: f64 = 4000.0;

/// A second of a tone as a WAV file, at a new pitch each time.
pub(super) fn wav() -> Vec<u8> {
    let data_bytes = SAMPLES_PER_S * u32::from(BYTES_A_SAMPLE);
    let header: [&[u8]; 12] = [
        b"RIFF",
        &(36 + data_bytes).to_le_bytes(),
        b"WAVEfmt ",
        &16_u32.to_le_bytes(),
        // Plain samples, in one channel.
        &1_u16.to_le_bytes(),
        &1_u16.to_le_bytes(),
        &SAMPLES_PER_S.to_le_bytes(),
        &data_bytes.to_le_bytes(),
        &BYTES_A_SAMPLE.to_le_bytes(),
        &(8 * BYTES_A_SAMPLE).to_le_bytes(),
        b"data",
        &data_bytes.to_le_bytes(),
    ];
    let hertz = 200.0 + 400.0 * fastrand::f64();
    let sample = |place: u32| {
        (LOUDNESS * (TAU * hertz * f64::from(place) / f64::from(SAMPLES_PER_S)).sin()) as i16
    };
    let mut file = header.concat();
    file.extend((0..SAMPLES_PER_S).flat_map(|place| sample(place).to_le_bytes()));
    file
}
