//! One agent, as the coordinator speaks to it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokenswarm_common::result;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{Call, Hello, Interval, JoinResponse, Reply, join_response};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::error::Error;

/// What an attempt hears of one of its agents.
#[derive(Clone, Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every event is an interval"
)]
pub(crate) enum Event {
    Interval(Interval),
    Lost,
}

pub(crate) struct Member {
    pub(crate) hello: Hello,
    pub(super) lost: CancellationToken,
    /// Whether its key and its limits let it load the run's servers, once that is known.
    pub(crate) fitness: OnceLock<bool>,
    outbox: mpsc::UnboundedSender<JoinResponse>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls_made: u64,
    calls: HashMap<u64, oneshot::Sender<Answer>>,
    listener: Option<(usize, mpsc::UnboundedSender<(usize, Event)>)>,
}

impl Member {
    pub(super) fn new(hello: Hello, outbox: mpsc::UnboundedSender<JoinResponse>) -> Self {
        Self {
            hello,
            lost: CancellationToken::new(),
            fitness: OnceLock::new(),
            outbox,
            state: Mutex::default(),
        }
    }

    pub(crate) fn is_fit(&self) -> bool {
        self.fitness.get() != Some(&false)
    }

    pub(crate) fn send(&self, message: join_response::Message) {
        let _ = self.outbox.send(JoinResponse {
            message: Some(message),
        });
    }

    /// Asks, and gives the answer to `take`, which knows the kind that it expects.
    pub(crate) async fn call<T>(
        &self,
        question: Question,
        take: fn(Answer) -> Option<T>,
    ) -> Result<T, Error> {
        // Every step of an agent's has a limit of its own; this one is for an agent that is alive but stuck.
        let patience = Duration::from_secs(
            if matches!(question, Question::Discover(_) | Question::Calibrate(_)) {
                900
            } else {
                60
            },
        );
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.calls_made += 1;
            let id = state.calls_made;
            state.calls.insert(id, sender);
            id
        };
        self.send(join_response::Message::Call(Call {
            id,
            question: Some(question),
            traceparent: tokenswarm_telemetry::traceparent(),
        }));
        let name = &self.hello.name;
        match self
            .lost
            .run_until_cancelled(tokio::time::timeout(patience, answer))
            .await
        {
            Some(Ok(Ok(Answer::Problem(problem)))) => Err(Error::of_problem(
                &problem,
                Some(name.as_str()).filter(|name| *name != "local"),
            )),
            Some(Ok(Ok(answer))) => take(answer)
                .ok_or_else(|| Error::Failed(format!("agent {name} gave a wrong kind of answer"))),
            _ => {
                self.dismiss();
                Err(Error::AgentLost(name.clone()))
            }
        }
    }

    /// Ends the link. The agent stops its load, and may join again.
    pub(crate) fn dismiss(&self) {
        self.lost.cancel();
    }

    /// Sends this agent's events, marked with `index`, to an attempt, in place of any earlier one.
    pub(crate) fn report_to(&self, index: usize, events: mpsc::UnboundedSender<(usize, Event)>) {
        self.state().listener = Some((index, events));
    }

    pub(super) fn on_event(&self, event: Event) {
        if let Some((index, events)) = &self.state().listener {
            let _ = events.send((*index, event));
        }
    }

    pub(super) fn on_reply(&self, reply: Reply) {
        if let Some((caller, answer)) = self.state().calls.remove(&reply.id).zip(reply.answer) {
            let _ = caller.send(answer);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn describe(&self) -> result::Agent {
        let hello = &self.hello;
        result::Agent {
            name: hello.name.clone(),
            version: hello.version.clone(),
            platform: hello.platform.clone(),
            cores: hello.cores,
            open_files: hello.open_files,
            ports: Some(hello.ports).filter(|ports| *ports > 0),
            max_streams: Some(hello.max_streams).filter(|most| *most > 0),
            round_trip_ms: None,
        }
    }
}
