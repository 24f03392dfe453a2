//! The server's state, and the loop that steps it in real time.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::record::Record;
use crate::scheduler::{Prompt, Scheduler, Tokens};
use crate::settings::Settings;

/// It knows images by their bytes, whatever the prompt.
#[derive(Default)]
pub(crate) struct ImageCache {
    seen: HashSet<u64>,
    pub(crate) queries: usize,
    pub(crate) hits: usize,
}

impl ImageCache {
    /// Returns how many are new.
    pub(crate) fn look_up(&mut self, images: &[u64]) -> usize {
        let new = images
            .iter()
            .filter(|image| self.seen.insert(**image))
            .count();
        self.queries += images.len();
        self.hits += images.len() - new;
        new
    }
}

pub(crate) struct World {
    pub(crate) settings: Settings,
    pub(crate) scheduler: RefCell<Scheduler>,
    pub(crate) record: RefCell<Record>,
    /// The page of metrics, and when it was made.
    pub(crate) shown_metrics: RefCell<Option<(std::time::Instant, String)>>,
    /// The hashes of the requests whose replies a gateway would have stored.
    pub(crate) answered: RefCell<HashSet<u64>>,
    pub(crate) images: RefCell<ImageCache>,
    /// By the scheduler's numbers for their requests.
    clients: RefCell<HashMap<u64, mpsc::UnboundedSender<Tokens>>>,
    arrivals: Notify,
}

impl World {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            scheduler: Scheduler::new(&settings).into(),
            record: Record::new().into(),
            shown_metrics: RefCell::default(),
            answered: RefCell::default(),
            images: RefCell::default(),
            clients: RefCell::default(),
            arrivals: Notify::new(),
            settings,
        }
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

    fn begin_step(&self) -> Option<f64> {
        let mut scheduler = self.scheduler.borrow_mut();
        for (request, _) in self
            .clients
            .borrow_mut()
            .extract_if(|_, client| client.is_closed())
        {
            scheduler.hang_up(request);
        }
        scheduler.begin_step()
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

    pub(crate) async fn run(self: Rc<Self>) {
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
