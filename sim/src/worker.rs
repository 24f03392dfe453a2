//! One engine, and the loop that steps it in real time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use crate::record::now;
use crate::scheduler::{Prompt, Scheduler, Tokens};

pub(crate) struct Worker {
    /// Counts from 1, and is never used again.
    pub(crate) number: usize,
    pub(crate) started_s: f64,
    pub(crate) scheduler: RefCell<Scheduler>,
    /// Its page of metrics, and when that was made.
    pub(crate) shown_metrics: RefCell<Option<(std::time::Instant, String)>>,
    /// The requests that were routed to it, and haven't ended.
    pub(crate) open: Cell<usize>,
    /// Its steps take this many times as long.
    slowness: f64,
    /// By the scheduler's numbers for their requests.
    clients: RefCell<HashMap<u64, mpsc::UnboundedSender<Tokens>>>,
    arrivals: Notify,
}

impl Worker {
    pub(crate) fn start(number: usize, scheduler: Scheduler, slowness: f64) -> Rc<Self> {
        let worker = Rc::new(Self {
            number,
            started_s: now(),
            scheduler: scheduler.into(),
            shown_metrics: RefCell::default(),
            open: Cell::new(0),
            slowness,
            clients: RefCell::default(),
            arrivals: Notify::new(),
        });
        spawn_local(worker.clone().run());
        worker
    }

    /// Dropping the receiver hangs up.
    pub(crate) fn submit(
        &self,
        prompt: Prompt,
        max_tokens: usize,
    ) -> mpsc::UnboundedReceiver<Tokens> {
        let (client, steps) = mpsc::unbounded_channel();
        let request = self.scheduler.borrow_mut().submit(prompt, max_tokens);
        self.clients.borrow_mut().insert(request, client);
        self.arrivals.notify_one();
        steps
    }

    /// Cuts all its streams.
    pub(crate) fn kill(&self) {
        for (request, _) in self.clients.take() {
            self.scheduler.borrow_mut().hang_up(request);
        }
    }

    fn begin_step(&self) -> Option<f64> {
        let mut scheduler = self.scheduler.borrow_mut();
        for (request, _) in self
            .clients
            .borrow_mut()
            .extract_if(|_, client| client.is_closed())
        {
            scheduler.hang_up(request);
        }
        Some(scheduler.begin_step()? * self.slowness)
    }

    fn end_step(&self) {
        let mut clients = self.clients.borrow_mut();
        self.scheduler.borrow_mut().end_step(|request, tokens| {
            if let Some(client) = clients.get(&request) {
                let _ = client.send(tokens);
            }
            if tokens.are_last {
                clients.remove(&request);
            }
        });
    }

    async fn run(self: Rc<Self>) {
        loop {
            let mut deadline = Instant::now();
            while let Some(millis) = self.begin_step() {
                // Deadlines are absolute, so late timers don't add up; but a long delay isn't made
                // up in a burst.
                let length = Duration::from_secs_f64((millis / 1000.0).min(1e6));
                deadline = (deadline + length).max(Instant::now() + length / 2);
                sleep_until(deadline).await;
                self.end_step();
            }
            self.arrivals.notified().await;
        }
    }
}
