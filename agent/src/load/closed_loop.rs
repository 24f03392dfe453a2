//! A closed loop's stream, which begins its next session when the last has ended.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::backoff::Backoff;
use super::play::Play;
use super::sample::Sample;
use super::stream::{Destination, Stream};
use crate::prompt::job::Job;

/// Where a slot's sessions come from.
pub(super) enum Source {
    Same(Job),
    /// Made one ahead, off the measuring thread.
    Fresh(mpsc::Receiver<Box<Work>>),
}

/// One session.
pub(super) enum Work {
    Turns(Job, Option<Sample>),
    Play(Play),
}

/// A stream's orders.
pub(super) struct Slot {
    pub(super) number: u32,
    pub(super) sessions: u64,
    pub(super) source: Source,
    pub(super) destination: Arc<Destination>,
}

impl Slot {
    pub(super) async fn run(mut self, mut stream: Stream) {
        let mut backoff = Backoff::default();
        for ordinal in 0..self.sessions {
            let work = match &mut self.source {
                Source::Same(job) => Work::Turns(job.clone(), None),
                Source::Fresh(jobs) => match jobs.recv().await {
                    Some(work) => *work,
                    None => return,
                },
            };
            stream.thread.take_turn().await;
            if !stream.thread.may_send(ordinal) {
                return;
            }
            let (job, sample) = match work {
                Work::Turns(job, sample) => (job, sample),
                Work::Play(play) => {
                    // Boxed, so that other streams don't carry the room for it.
                    stream = Box::pin(play.run(stream)).await;
                    continue;
                }
            };
            let pause = backoff.after(stream.send_session(job, None, sample).await);
            if !pause.is_zero() && ordinal + 1 < self.sessions {
                sleep(pause).await;
                // The pause is no idling of the agent's.
                stream.free_since = None;
            }
        }
    }
}
