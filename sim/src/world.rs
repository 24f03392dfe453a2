//! The server's state: its workers, and what they share.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use crate::record::Record;
use crate::router::Router;
use crate::scheduler::Scheduler;
use crate::settings::Settings;
use crate::worker::Worker;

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
    pub(crate) url: String,
    pub(crate) record: RefCell<Record>,
    /// The hashes of the requests whose replies a gateway would have stored.
    pub(crate) answered: RefCell<HashSet<u64>>,
    /// That a prompt asked for.
    pub(crate) last_code: Cell<Option<u32>>,
    pub(crate) images: RefCell<ImageCache>,
    /// Those that decode. There is at least one.
    pub(crate) workers: RefCell<Vec<Rc<Worker>>>,
    pub(crate) prefill_workers: Vec<Rc<Worker>>,
    started_workers: Cell<usize>,
    router: RefCell<Router>,
}

impl World {
    pub(crate) fn new(settings: Settings, url: String) -> Self {
        let mut world = Self {
            url,
            record: Record::new().into(),
            answered: RefCell::default(),
            last_code: Cell::default(),
            images: RefCell::default(),
            workers: RefCell::default(),
            prefill_workers: Vec::new(),
            started_workers: Cell::new(0),
            router: Router::new(settings.routing).into(),
            settings,
        };
        world.scale(world.settings.workers);
        world.prefill_workers = (0..world.settings.prefill_workers)
            .map(|_| world.start_worker(Scheduler::new(&world.settings)))
            .collect();
        world
    }

    fn start_worker(&self, scheduler: Scheduler) -> Rc<Worker> {
        self.started_workers.update(|count| count + 1);
        let number = self.started_workers.get();
        Worker::start(
            number,
            scheduler,
            if number == 1 {
                self.settings.slow_worker
            } else {
                1.0
            },
        )
    }

    /// The newest workers go first, and cut their streams.
    pub(crate) fn scale(&self, count: usize) {
        let mut workers = self.workers.borrow_mut();
        let kept = count.clamp(1, workers.len().max(1)).min(workers.len());
        workers.drain(kept..).for_each(|worker| worker.kill());
        while workers.len() < count {
            let mut scheduler = Scheduler::new(&self.settings);
            scheduler.only_decodes = self.settings.prefill_workers > 0;
            workers.push(self.start_worker(scheduler));
        }
    }

    /// Adds a worker whenever requests have been waiting for long enough.
    pub(crate) async fn autoscale(self: Rc<Self>, most: usize) {
        let mut waited_s = 0;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let count = self.workers.borrow().len();
            let has_queue = self
                .workers
                .borrow()
                .iter()
                .any(|worker| worker.scheduler.borrow().waiting() > 0);
            waited_s = if has_queue { waited_s + 1 } else { 0 };
            if waited_s >= self.settings.scale_after_s && count < most {
                self.scale(count + 1);
                waited_s = 0;
            }
        }
    }

    pub(crate) fn choose_worker(&self, first_block: Option<u64>, connection: usize) -> Rc<Worker> {
        let workers = self.workers.borrow();
        let loads = Vec::from_iter(workers.iter().map(|worker| worker.open.get()));
        workers[self
            .router
            .borrow_mut()
            .choose(&loads, first_block, connection as u64)]
        .clone()
    }

    /// The least loaded, if there are any.
    pub(crate) fn choose_prefill_worker(&self) -> Option<&Rc<Worker>> {
        self.prefill_workers.iter().min_by_key(|worker| {
            let scheduler = worker.scheduler.borrow();
            scheduler.running() + scheduler.waiting()
        })
    }

    pub(crate) fn all_workers(&self) -> Vec<Rc<Worker>> {
        [&self.workers.borrow()[..], &self.prefill_workers].concat()
    }

    pub(crate) fn url_of(&self, worker: &Worker) -> String {
        format!("{}/workers/{}", self.url, worker.number)
    }
}
