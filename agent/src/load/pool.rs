//! An open loop's idle connections to one replica. They are opened ahead, so that no send waits for one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::stream::{Destination, IDLE_LIMIT, Open, Stream};
use super::thread::Thread;

pub(super) struct Pool {
    thread: Rc<Thread>,
    pub(super) destination: Arc<Destination>,
    /// The longest idle first.
    idle: RefCell<VecDeque<Open>>,
    connecting: Cell<usize>,
    made: Cell<u32>,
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
            made: Cell::new(0),
            expected: Cell::new(0),
        })
    }

    /// The work of opening one more connection, if there are fewer than `most` and than will be wanted.
    pub(super) fn stock(self: &Rc<Self>, most: usize) -> Option<impl Future<Output = ()> + use<>> {
        let mut idle = self.idle.borrow_mut();
        while idle
            .pop_front_if(|open| open.idle_since.elapsed() + self.thread.lead() >= IDLE_LIMIT)
            .is_some()
        {}
        if idle.len() + self.connecting.get() >= self.expected.get().min(most) {
            return None;
        }
        self.connecting.update(|count| count + 1);
        let (pool, mut stream) = (self.clone(), self.unconnected());
        Some(async move {
            stream.prepare().await;
            pool.connecting.update(|count| count - 1);
            pool.put(stream);
        })
    }

    fn unconnected(&self) -> Stream {
        self.made.update(|count| count.wrapping_add(1));
        Stream::new(
            self.thread.clone(),
            self.destination.clone(),
            self.made.get(),
        )
    }

    /// The longest idle goes first, which spreads the load over whatever stands behind the connections.
    pub(super) fn take(&self) -> Stream {
        let (mut stream, mut idle) = (self.unconnected(), self.idle.borrow_mut());
        stream.open = std::iter::from_fn(|| idle.pop_front())
            .find(|open| open.idle_since.elapsed() < IDLE_LIMIT);
        stream
    }

    pub(super) fn put(&self, stream: Stream) {
        self.idle.borrow_mut().extend(stream.open);
    }
}
