//! A closed loop's stream, which begins its next session when the last has ended.

use super::play::Play;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::sample::Sample;
use super::stream::{Destination, Stream};
use crate::prompt::job::Job;

/// The pause after a failure doubles from the first of these to the second, so that a failing
/// stream doesn't spin.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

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
        let mut backoff = FIRST_BACKOFF;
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
            let has_completed = stream.send_session(job, None, sample).await;
            if has_completed {
                backoff = FIRST_BACKOFF;
            } else if ordinal + 1 < self.sessions {
                sleep(backoff).await;
                backoff = (backoff * 2).min(LONGEST_BACKOFF);
                // The pause is no idling of the agent's.
                stream.free_since = None;
            }
        }
    }
}
