//! The server's state, and the loop that steps it in real time.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::fault::Fault;
use crate::record::Record;
use crate::scheduler::{Scheduler, Sequence};
use crate::settings::Settings;

pub(crate) struct World {
    pub(crate) settings: Settings,
    pub(crate) scheduler: RefCell<Scheduler>,
    pub(crate) record: RefCell<Record>,
    arrivals: Notify,
}

impl World {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            scheduler: Scheduler::new(&settings).into(),
            record: Record::new().into(),
            arrivals: Notify::new(),
            settings,
        }
    }

    pub(crate) fn submit(&self, sequence: Sequence) {
        self.scheduler.borrow_mut().waiting.push_back(sequence);
        self.arrivals.notify_one();
    }

    pub(crate) async fn run(self: Rc<Self>) {
        loop {
            let began = Instant::now();
            let mut deadline = began;
            for step in 1u64.. {
                let Some(mut millis) = self.scheduler.borrow_mut().begin_step(&self.settings)
                else {
                    break;
                };
                if self.settings.has(Fault::Drift) {
                    millis *= 1.0 + began.elapsed().as_secs_f64() / 2.0;
                }
                if self.settings.has(Fault::Stall) && step % 20 == 0 {
                    millis += 1500.0;
                }
                // Deadlines are absolute, so late timers don't add up; but a long delay isn't made up in a burst.
                let length = Duration::from_secs_f64((millis / 1000.0).min(1e6));
                deadline = (deadline + length).max(Instant::now() + length / 2);
                sleep_until(deadline).await;
                self.scheduler.borrow_mut().end_step(&self.settings);
            }
            self.arrivals.notified().await;
        }
    }
}
