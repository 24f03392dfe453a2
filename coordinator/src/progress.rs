//! What a run tells its user as it goes.

use std::time::Duration;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_proto::v1::Interval;

/// News from a run.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The cells are planned, and none has been sent yet.
    Planned { run: &'a Run, estimate: Duration },
    /// A cell begins. `left` includes it.
    Began {
        cell: &'a Cell,
        done: usize,
        of: usize,
        left: Duration,
    },
    /// What the current cell is doing, such as "warming up".
    Stage(&'static str),
    /// Output tokens in the last whole second.
    Speed(u64),
    /// A second of one agent's measurements.
    Interval {
        agent: &'a str,
        interval: &'a Interval,
    },
    /// A cell has its verdict, and is on disk.
    Ended { run: &'a Run, cell: &'a Cell },
}

pub(crate) type Observer<'a> = &'a dyn Fn(Progress);
