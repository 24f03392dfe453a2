//! JPEG images that are each new, in their bytes and in their pixels, at almost no cost.
//!
//! With a restart marker after each row of blocks, a JPEG's rows don't depend on each other. So a
//! few strips are encoded once, and an image is a random stack of them. Every piece is a multiple
//! of three bytes long, so the pieces are shared in base64 too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fastrand::Rng;
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use tokenswarm_common::images::Size;
use tokenswarm_common::seed::mix;

/// The side of a block of pixels, where colour has half the resolution.
const BLOCK: u32 = 16;
/// Even the lowest image has four strips, and so is one of 16 million.
const STRIPS: usize = 64;
/// With this quality and this much grain, a pixel takes about two bits, as in a photograph.
const QUALITY: u8 = 85;
const GRAIN: u8 = 24;
/// A strip's colour changes over this many pixels.
const PATCH: usize = 64;

const MARKER: u8 = 0xff;
const START_OF_FRAME: u8 = 0xc0;
const START_OF_SCAN: u8 = 0xda;
const FIRST_RESTART: u8 = 0xd0;
const RESTARTS: usize = 8;
const END_OF_IMAGE: u8 = 0xd9;

#[derive(Default)]
pub(crate) struct Painter {
    by_size: Mutex<BTreeMap<Size, Arc<Pieces>>>,
}

/// In base64.
struct Pieces {
    header: Bytes,
    strips: Vec<OnceLock<Bytes>>,
    restarts: Vec<Bytes>,
    end: Bytes,
}

impl Painter {
    /// The image that is sent again and again at this place in a prompt. Sizing the prompts sends
    /// it first, so that the server has seen it before the load.
    pub(crate) fn reused(&self, size: Size, place: u32) -> Vec<Bytes> {
        self.image(size, place.into())
    }

    /// A JPEG file in base64. Equal names give equal images.
    pub(crate) fn image(&self, size: Size, name: u64) -> Vec<Bytes> {
        let pieces = self
            .by_size
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(size)
            .or_insert_with(|| Arc::new(Pieces::new(size)))
            .clone();
        let mut rng = Rng::with_seed(mix(&[name]));
        let mut image = vec![pieces.header.clone()];
        for row in 0..size.height.div_ceil(BLOCK) as usize {
            if row > 0 {
                image.push(pieces.restarts[(row - 1) % RESTARTS].clone());
            }
            let place = rng.usize(..STRIPS);
            let encode = || before_a_marker(Strip::new(size.width, mix(&[place as u64, 0])).scan());
            image.push(pieces.strips[place].get_or_init(encode).clone());
        }
        image.push(pieces.end.clone());
        image
    }
}

impl Pieces {
    fn new(size: Size) -> Self {
        let marker = |code: u8| BASE64_STANDARD.encode([MARKER, MARKER, code]).into();
        Self {
            header: BASE64_STANDARD
                .encode(Strip::new(size.width, 0).header(size.height))
                .into(),
            strips: vec![OnceLock::new(); STRIPS],
            restarts: (FIRST_RESTART..).take(RESTARTS).map(marker).collect(),
            end: marker(END_OF_IMAGE),
        }
    }
}

/// Any number of `MARKER` bytes may stand before a marker.
fn fill(length: usize) -> Vec<u8> {
    vec![MARKER; length.next_multiple_of(3) - length]
}

fn before_a_marker(bytes: &[u8]) -> Bytes {
    BASE64_STANDARD
        .encode([bytes, &fill(bytes.len())].concat())
        .into()
}

/// A JPEG file that is one row of blocks high.
struct Strip(Vec<u8>);

impl Strip {
    fn new(width: u32, seed: u64) -> Self {
        let mut file = Vec::new();
        let mut encoder = Encoder::new(&mut file, QUALITY);
        encoder.set_sampling_factor(SamplingFactor::F_2_2);
        encoder.set_restart_interval(width.div_ceil(BLOCK) as u16);
        encoder
            .encode(
                &pixels(width as usize, seed),
                width as u16,
                BLOCK as u16,
                ColorType::Rgb,
            )
            .expect("the pixels fit the size, and memory can be written to");
        Self(file)
    }

    /// Where the segment with this marker begins and ends.
    fn segment(&self, code: u8) -> std::ops::Range<usize> {
        let mut start = 2;
        loop {
            let end =
                start + 2 + usize::from(u16::from_be_bytes([self.0[start + 2], self.0[start + 3]]));
            if self.0[start + 1] == code {
                return start..end;
            }
            start = end;
        }
    }

    /// All before the pixels, for an image of this height.
    fn header(&self, height: u32) -> Vec<u8> {
        const HEIGHT_AT: usize = 5;
        let scan = self.segment(START_OF_SCAN);
        let mut header = self.0[..scan.end].to_vec();
        let height_at = self.segment(START_OF_FRAME).start + HEIGHT_AT;
        header[height_at..height_at + 2].copy_from_slice(&(height as u16).to_be_bytes());
        header.splice(scan.start..scan.start, fill(scan.end));
        header
    }

    fn scan(&self) -> &[u8] {
        &self.0[self.segment(START_OF_SCAN).end..self.0.len() - 2]
    }
}

/// Patches of colour that fade into each other, under some grain.
fn pixels(width: usize, seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let colours: Vec<[usize; 3]> = (0..width / PATCH + 2)
        .map(|_| [(); 3].map(|()| rng.usize(..usize::from(u8::MAX - GRAIN))))
        .collect();
    let mut pixels = Vec::with_capacity(width * BLOCK as usize * 3);
    for x in (0..BLOCK).flat_map(|_| 0..width) {
        let grain = rng.u8(..GRAIN);
        for (left, right) in colours[x / PATCH].into_iter().zip(colours[x / PATCH + 1]) {
            pixels.push(((left * (PATCH - x % PATCH) + right * (x % PATCH)) / PATCH) as u8 + grain);
        }
    }
    pixels
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn file(painter: &Painter, size: Size, name: u64) -> Vec<u8> {
        BASE64_STANDARD
            .decode(painter.image(size, name).concat())
            .unwrap()
    }

    #[test]
    fn an_image_decodes_strictly_at_its_size_and_weighs_what_a_photograph_does() {
        for (width, height) in [(64, 64), (333, 250), (1024, 768)] {
            let file = file(&Painter::default(), Size { width, height }, 2);
            let mut decoder = jpeg_decoder::Decoder::new(&file[..]);
            assert_eq!(decoder.decode().unwrap().len() as u32, width * height * 3);
            let info = decoder.info().unwrap();
            assert_eq!((info.width.into(), info.height.into()), (width, height));
            let bits_a_pixel = (file.len() * 8) as f64 / f64::from(width * height);
            assert!(
                width == 64 || (1.3..3.0).contains(&bits_a_pixel),
                "{bits_a_pixel}"
            );
        }
    }

    #[test]
    fn each_name_has_its_own_pixels() {
        let painter = Painter::default();
        let size = Size {
            width: 64,
            height: 64,
        };
        let decoded = |name| {
            jpeg_decoder::Decoder::new(&file(&painter, size, name)[..])
                .decode()
                .unwrap()
        };
        assert_eq!((0..200).map(decoded).collect::<BTreeSet<_>>().len(), 200);
        assert_eq!(file(&painter, size, 7), file(&painter, size, 7));
    }
}
