//! An open loop's idle connections to one replica. They are opened ahead, so that no send waits for
//! one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::stream::{Destination, KeptConnection, Stream};
use super::thread::Thread;

pub(super) struct Pool {
    thread: Rc<Thread>,
    destination: Arc<Destination>,
    /// The longest idle first.
    idle: RefCell<VecDeque<KeptConnection>>,
    connecting: Cell<usize>,
    streams_made: Cell<u32>,
    /// Sessions that will soon be due.
    pub(super) expected: Cell<usize>,
}

impl Pool {
    pub(super) fn new(thread: Rc<Thread>, destination: Arc<Destination>) -> Rc<Self> {
        Rc::new(Self {
            thread,
            destination,
            idle: RefCell::default(),
            connecting: Cell::new(0),
            streams_made: Cell::new(0),
            expected: Cell::new(0),
        })
    }

    /// The work of opening one more connection, if there are fewer than `most` and than will be
    /// wanted.
    pub(super) fn connect_another(
        self: &Rc<Self>,
        most: usize,
    ) -> Option<impl Future<Output = ()> + use<>> {
        self.close_those_stale_in(self.thread.lead());
        if self.idle.borrow().len() + self.connecting.get() >= self.expected.get().min(most) {
            return None;
        }
        self.connecting.update(|count| count + 1);
        let pool = self.clone();
        let mut stream = self.unconnected();
        Some(async move {
            stream.connect_ahead().await;
            pool.connecting.update(|count| count - 1);
            pool.put(stream);
        })
    }

    fn close_those_stale_in(&self, time: Duration) {
        let mut idle = self.idle.borrow_mut();
        while idle.front().is_some_and(|kept| kept.is_stale_in(time)) {
            idle.pop_front();
        }
    }

    fn unconnected(&self) -> Stream {
        self.streams_made.update(|count| count.wrapping_add(1));
        Stream::new(
            self.thread.clone(),
            self.destination.clone(),
            self.streams_made.get(),
        )
    }

    /// The longest idle goes first, which spreads the load over whatever stands behind the
    /// connections.
    pub(super) fn take(&self) -> Stream {
        self.close_those_stale_in(Duration::ZERO);
        let mut stream = self.unconnected();
        stream.kept = self.idle.borrow_mut().pop_front();
        stream
    }

    pub(super) fn put(&self, stream: Stream) {
        if let Some(kept) = stream.kept {
            self.idle.borrow_mut().push_back(kept);
        }
    }
}
