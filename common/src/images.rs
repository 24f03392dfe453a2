//! The images that follow a prompt's text.

use std::fmt;
use std::ops::RangeInclusive;

use tokenswarm_proto::v1;

pub const MOST_IMAGES: u32 = 64;
/// Pixels. A smaller image has too few ways to differ from the others.
const SIDES: RangeInclusive<u32> = 64..=8192;
/// Of all the images of one request. That is about 40 MB of it.
const MOST_PIXELS: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Images {
    pub count: u32,
    pub size: Size,
    /// The share of them that the server has seen before.
    pub reuse: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

/// What flags set for every class of a mix.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ImageFlags {
    pub count: Option<u32>,
    pub size: Option<Size>,
    pub reuse: Option<f64>,
}

impl Default for Size {
    fn default() -> Self {
        Self {
            width: 512,
            height: 512,
        }
    }
}

impl Size {
    /// Reads `1024x768`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| SIDES.contains(side));
        let size = text
            .split_once(['x', 'X', '×'])
            .and_then(|(width, height)| {
                Some(Self {
                    width: side(width)?,
                    height: side(height)?,
                })
            });
        size.ok_or_else(|| {
            format!(
                "write WIDTHxHEIGHT, such as 1024x768, each from {} to {} pixels",
                SIDES.start(),
                SIDES.end()
            )
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

pub fn parse_count(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| *count <= MOST_IMAGES)
        .ok_or_else(|| format!("give a whole number from 0 to {MOST_IMAGES}"))
}

/// Reads `50%` or `0.5`.
pub fn parse_reuse(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    share
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "give a share from 0% to 100%".into())
}

impl Images {
    pub fn with(self, flags: ImageFlags) -> Self {
        Self {
            count: flags.count.unwrap_or(self.count),
            size: flags.size.unwrap_or(self.size),
            reuse: flags.reuse.unwrap_or(self.reuse),
        }
    }

    /// Images of one name add the same tokens to a prompt.
    pub fn name(self) -> String {
        format!("{} of {}", self.count, self.size)
    }

    pub fn require_sendable(self) -> Result<(), String> {
        if u64::from(self.count) * u64::from(self.size.width) * u64::from(self.size.height)
            > MOST_PIXELS
        {
            return Err(format!(
                "{} images of {} are over the {} megapixels that a request may have",
                self.count,
                self.size,
                MOST_PIXELS >> 20
            ));
        }
        Ok(())
    }
}

impl From<Images> for v1::Images {
    fn from(images: Images) -> Self {
        Self {
            count: images.count,
            width: images.size.width,
            height: images.size.height,
            reuse: images.reuse,
        }
    }
}

impl From<v1::Images> for Images {
    fn from(images: v1::Images) -> Self {
        let side = |pixels: u32| pixels.clamp(*SIDES.start(), *SIDES.end());
        Self {
            count: images.count.min(MOST_IMAGES),
            size: Size {
                width: side(images.width),
                height: side(images.height),
            },
            reuse: images.reuse,
        }
    }
}
