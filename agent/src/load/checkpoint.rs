//! What a thread's open requests would add if the attempt stopped now. A request's times are
//! counted only when it ends, so without this a stopped cell would lack its slowest.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::{Rc, Weak};

use tokenswarm_common::tally::Interval;
use tokenswarm_common::units::SECOND;

use super::open_request::OpenRequest;
use super::thread_stats::ThreadStats;
use crate::reply::{Output, Response};

/// Whether the report at the end of this second of an attempt is a checkpoint. They come often
/// while there is little to keep.
pub(super) fn is_due(second: u64, window: &Range<u64>) -> bool {
    let period = match second {
        ..=20 => 2,
        21..=300 => 5,
        _ => 10,
    };
    second.is_multiple_of(period) && second * SECOND > window.start
}

/// A request that has been sent, and its reply so far.
pub(super) struct Underway {
    pub(super) request: OpenRequest,
    pub(super) response: Response,
}

/// A thread's open requests. Each is listed for as long as its owner holds it.
#[derive(Default)]
pub(super) struct OpenRequests {
    sent: Vec<Weak<RefCell<Underway>>>,
}

impl OpenRequests {
    pub(super) fn add_sent(&mut self, underway: &Rc<RefCell<Underway>>) {
        self.sent.push(Rc::downgrade(underway));
    }

    pub(super) fn forget_ended(&mut self) {
        self.sent.retain(|underway| underway.strong_count() > 0);
    }

    pub(super) fn checkpoint(
        &self,
        stats: &ThreadStats,
        waiting: Vec<OpenRequest>,
        at: u64,
    ) -> Checkpoint {
        let copy = |underway: Rc<RefCell<Underway>>| {
            let underway = underway.borrow();
            (underway.request, underway.response.output().without_text())
        };
        Checkpoint {
            stats: stats.stopping_at(at),
            sent: self
                .sent
                .iter()
                .filter_map(Weak::upgrade)
                .map(copy)
                .collect(),
            waiting,
            at,
        }
    }
}

/// A copy of the open requests. Counting thousands takes milliseconds, so that is done off the load
/// thread.
pub(super) struct Checkpoint {
    pub(super) stats: ThreadStats,
    pub(super) sent: Vec<(OpenRequest, Output)>,
    /// For room under the cap.
    pub(super) waiting: Vec<OpenRequest>,
    pub(super) at: u64,
}

impl Checkpoint {
    pub(super) fn count(mut self) -> Interval {
        for (request, output) in &self.sent {
            self.stats.close(request, output, self.at);
        }
        for request in &self.waiting {
            self.stats.hold_back(request, self.at);
        }
        self.stats.take()
    }
}
