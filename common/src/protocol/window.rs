//! The span of an attempt that is measured.

use std::time::Duration;

use tokenswarm_proto::v1;

use super::zero::{nanos_or_zero, time_unless_zero};

/// All before it is warm-up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// Since the attempt's start. Agents count tokens by the second, so the window's count is
    /// right even if they hear of it late.
    pub start_s: u32,
    /// None if it lasts until the last request has ended.
    pub length: Option<Duration>,
}

impl Window {
    /// From the start until the last request has ended.
    pub const WHOLE: Self = Self {
        start_s: 0,
        length: None,
    };

    pub fn timed(start_s: u32, length: Duration) -> Self {
        Self {
            start_s,
            length: Some(length),
        }
    }

    pub fn to_message(self, attempt: u64) -> v1::Window {
        v1::Window {
            attempt,
            start_s: self.start_s,
            length_ns: nanos_or_zero(self.length),
        }
    }
}

impl From<v1::Window> for Window {
    fn from(window: v1::Window) -> Self {
        Self {
            start_s: window.start_s,
            length: time_unless_zero(window.length_ns),
        }
    }
}
