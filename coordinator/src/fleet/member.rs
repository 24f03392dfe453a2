//! One agent, as the coordinator speaks to it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokenswarm_common::images::Images;
use tokenswarm_common::protocol::{
    AgentInfo, Assignment, Calibration, CalibrationMethod, Pilot, Problem, ProblemKind, ServerInfo,
    Target, Window,
};
use tokenswarm_common::tally::{Census, Gpu, Interval};
use tokenswarm_common::text::one_line;
use tokenswarm_proto::v1;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::join_response::Message;
use tokenswarm_proto::v1::reply::Answer;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::error::Error;

/// Every step of an agent's has a limit of its own. These are for an agent that is alive but stuck.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_WHILE_GENERATING: Duration = Duration::from_secs(900);
/// The only agent of a run without a fleet. Messages don't name it.
const LOCAL_AGENT: &str = "local";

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
    pub(crate) info: AgentInfo,
    pub(super) lost: CancellationToken,
    /// Whether its key and its limits let it load the run's servers, once that is known.
    pub(crate) fitness: OnceLock<bool>,
    outbox: mpsc::UnboundedSender<v1::JoinResponse>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls_made: u64,
    calls: HashMap<u64, oneshot::Sender<Answer>>,
    /// The current attempt, with this agent's place in it.
    listener: Option<(usize, mpsc::UnboundedSender<(usize, Event)>)>,
}

/// What can be asked of an agent.
impl Member {
    pub(crate) async fn discover(
        &self,
        target: &Target,
        pilot: Pilot,
    ) -> Result<ServerInfo, Error> {
        let question = Question::Discover(pilot.to_question(target.clone().into()));
        match self.call(question, PATIENCE_WHILE_GENERATING).await? {
            Answer::Server(server) => Ok(server.into()),
            _ => Err(self.wrong_answer()),
        }
    }

    /// With `any_size`, it also counts enough of the text for the sizes in between.
    pub(crate) async fn calibrate(
        &self,
        target: &Target,
        sizes: &[u32],
        any_size: bool,
        images: &[Images],
        has_codes: bool,
    ) -> Result<Calibration, Error> {
        let question = Question::Calibrate(v1::Calibrate {
            target: Some(target.clone().into()),
            prompt_tokens: sizes.to_vec(),
            any_size,
            has_codes,
            images: images.iter().copied().map(Into::into).collect(),
        });
        match self.call(question, PATIENCE_WHILE_GENERATING).await? {
            Answer::Calibration(calibration) => Ok(calibration.into()),
            _ => Err(self.wrong_answer()),
        }
    }

    /// The tokens that each text adds to a prompt.
    pub(crate) async fn count(
        &self,
        target: &Target,
        texts: &[String],
        method: CalibrationMethod,
    ) -> Result<Vec<u32>, Error> {
        let question = Question::Count(v1::Count {
            target: Some(target.clone().into()),
            texts: texts.to_vec(),
            method: method.name().into(),
        });
        match self.call(question, PATIENCE_WHILE_GENERATING).await? {
            Answer::Counted(counted) if counted.tokens.len() == texts.len() => Ok(counted.tokens),
            _ => Err(self.wrong_answer()),
        }
    }

    /// Tries the key, and times a connection to the server.
    pub(crate) async fn reach(&self, target: &Target) -> Result<Duration, Error> {
        match self
            .call(Question::Reach(target.clone().into()), PATIENCE)
            .await?
        {
            Answer::RoundTripNs(ns) => Ok(Duration::from_nanos(ns)),
            _ => Err(self.wrong_answer()),
        }
    }

    pub(crate) async fn take_census(&self, target: &Target) -> Result<Census, Error> {
        match self
            .call(Question::Scrape(target.clone().into()), PATIENCE)
            .await?
        {
            Answer::Census(census) => Ok(census),
            _ => Err(self.wrong_answer()),
        }
    }

    /// From the DCGM exporters among the target's metrics URLs or, without any, from `nvidia-smi`.
    pub(crate) async fn read_gpus(&self, target: &Target) -> Result<Vec<Gpu>, Error> {
        match self
            .call(Question::Gpus(target.clone().into()), PATIENCE)
            .await?
        {
            Answer::Gpus(found) => Ok(found.gpus),
            _ => Err(self.wrong_answer()),
        }
    }

    /// Its monotonic clock, in nanoseconds.
    pub(crate) async fn read_clock(&self) -> Result<u64, Error> {
        match self.call(Question::Clock(v1::Clock {}), PATIENCE).await? {
            Answer::ClockNs(ns) => Ok(ns),
            _ => Err(self.wrong_answer()),
        }
    }

    /// Returns once it has built its first prompts and connected.
    pub(crate) async fn prepare(&self, assignment: Assignment) -> Result<(), Error> {
        match self
            .call(Question::Prepare(assignment.into()), PATIENCE)
            .await?
        {
            Answer::Ready(_) => Ok(()),
            _ => Err(self.wrong_answer()),
        }
    }

    /// `at_ns` is on the agent's clock.
    pub(crate) fn start(&self, attempt: u64, at_ns: u64) {
        self.send(Message::Start(v1::Start { attempt, at_ns }));
    }

    pub(crate) fn set_window(&self, attempt: u64, window: Window) {
        self.send(Message::Window(window.to_message(attempt)));
    }

    pub(crate) fn cancel(&self, attempt: u64) {
        self.send(Message::Cancel(v1::Cancel { attempt }));
    }

    pub(super) fn finish(&self) {
        self.send(Message::Finish(v1::Finish {}));
    }

    pub(super) fn heartbeat(&self) {
        self.send(Message::Heartbeat(v1::Heartbeat {}));
    }
}

impl Member {
    pub(super) fn new(info: AgentInfo, outbox: mpsc::UnboundedSender<v1::JoinResponse>) -> Self {
        Self {
            info,
            lost: CancellationToken::new(),
            fitness: OnceLock::new(),
            outbox,
            state: Mutex::default(),
        }
    }

    pub(crate) fn is_fit(&self) -> bool {
        self.fitness.get() != Some(&false)
    }

    /// Ends the link. The agent stops its load, and may join again.
    pub(crate) fn dismiss(&self) {
        self.lost.cancel();
    }

    /// Sends this agent's events, marked with `place`, to an attempt, in place of any earlier one.
    pub(crate) fn report_to(&self, place: usize, events: mpsc::UnboundedSender<(usize, Event)>) {
        self.state().listener = Some((place, events));
    }

    pub(super) fn on_event(&self, event: Event) {
        if let Some((place, events)) = &self.state().listener {
            let _ = events.send((*place, event));
        }
    }

    pub(super) fn on_reply(&self, reply: v1::Reply) {
        let caller = self.state().calls.remove(&reply.id);
        if let (Some(caller), Some(answer)) = (caller, reply.answer) {
            let _ = caller.send(answer);
        }
    }

    fn send(&self, message: Message) {
        let _ = self.outbox.send(v1::JoinResponse {
            message: Some(message),
        });
    }

    async fn call(&self, question: Question, patience: Duration) -> Result<Answer, Error> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.calls_made += 1;
            let id = state.calls_made;
            state.calls.insert(id, sender);
            id
        };
        self.send(Message::Call(v1::Call {
            id,
            question: Some(question),
            traceparent: tokenswarm_telemetry::traceparent(),
        }));
        let in_time = tokio::time::timeout(patience, answer);
        let Some(Ok(Ok(answer))) = self.lost.run_until_cancelled(in_time).await else {
            self.dismiss();
            return Err(Error::AgentLost(self.info.name.clone()));
        };
        match answer {
            Answer::Problem(problem) => Err(self.error_of(problem.into())),
            answer => Ok(answer),
        }
    }

    fn error_of(&self, problem: Problem) -> Error {
        let mut message = one_line(&problem.message, 1000);
        if self.info.name != LOCAL_AGENT {
            message = format!("agent {}: {message}", self.info.name);
        }
        match problem.kind {
            ProblemKind::Input => Error::Input(message),
            ProblemKind::Unreachable => Error::Unreachable(message),
            ProblemKind::Agent => Error::Failed(message),
        }
    }

    fn wrong_answer(&self) -> Error {
        Error::Failed(format!(
            "agent {} gave a wrong kind of answer",
            self.info.name
        ))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
