//! One stay in a fleet: answers the coordinator's calls, and runs load for as long as the lease holds.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use tokenswarm_common::text::{causes, one_line};
use tokenswarm_common::units::nanos;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::fleet_service_client::FleetServiceClient;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{
    Call, Gpus, Heartbeat, Hello, JoinRequest, Problem, ProblemKind, Ready, Recipe, Reply,
    RowsRequest, Target, join_request, join_response,
};
use tokenswarm_proto::{HEARTBEAT, LEASE, MESSAGE_LIMIT};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tracing::Instrument;

use crate::client::Probe;
use crate::load::attempt::Attempt;
use crate::load::clock;
use crate::load::feed::Rows;
use crate::options::Options;
use crate::probe::{calibrate, discover, gpu, scrape};
use crate::target::{self, problem};
use crate::wire::connection::Route;

/// Why an agent left a fleet before the run's end.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// Trying again won't help.
    #[error("the coordinator refused this agent: {0}")]
    Refused(String),
    #[error("could not join the coordinator: {0}")]
    NotJoined(String),
    #[error("lost the coordinator: {0}")]
    Lost(String),
}

/// An agent, which may be part of one fleet after another.
pub struct Agent {
    options: Arc<Options>,
    hello: Hello,
}

impl Agent {
    /// Raises the process's limit on open files.
    pub fn new(options: Options) -> Self {
        Self {
            hello: options.hello(),
            options: Arc::new(options),
        }
    }

    /// Serves the coordinator at the other end of `link` until its run is over. All load stops when this returns.
    pub async fn serve(
        &self,
        link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), LinkError> {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let outbox = Outbox(sender);
        outbox.send(join_request::Message::Hello(self.hello.clone()));
        let mut link = Some(TokioIo::new(link));
        let connector = tower::service_fn(move |_| {
            std::future::ready(link.take().ok_or("the link has closed"))
        });
        let joining = async {
            // Rows that wait to be taken fill their own call's window, and never the link's.
            let endpoint = Endpoint::from_static("http://coordinator")
                .initial_stream_window_size(512 << 10)
                .initial_connection_window_size(8 << 20);
            let channel = endpoint.connect_with_connector(connector).await;
            let channel = channel.map_err(|error| LinkError::NotJoined(causes(&error)))?;
            let mut client =
                FleetServiceClient::new(channel).max_decoding_message_size(MESSAGE_LIMIT);
            let joined = client
                .join(UnboundedReceiverStream::new(outgoing))
                .await
                .map_err(not_joined)?;
            Ok((client, joined.into_inner()))
        };
        let (client, mut incoming) = timeout(LEASE * 2, joining)
            .await
            .map_err(|_| LinkError::NotJoined("it doesn't answer".into()))??;
        tracing::info!("joined as {}", self.hello.name);

        let mut session = Session {
            agent: self,
            client,
            outbox: outbox.clone(),
            attempt: None,
            tasks: JoinSet::new(),
        };
        session.tasks.spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                outbox.send(join_request::Message::Heartbeat(Heartbeat {}));
            }
        });
        loop {
            let message = match timeout(LEASE, incoming.message()).await {
                Ok(Ok(Some(response))) => response.message,
                Ok(_) => return Err(LinkError::Lost("the link closed".into())),
                Err(_) => {
                    return Err(LinkError::Lost(format!(
                        "no word for {} s",
                        LEASE.as_secs()
                    )));
                }
            };
            let attempt = |id| session.attempt.as_ref().filter(|attempt| attempt.id == id);
            match message {
                Some(join_response::Message::Call(call)) => session.answer(call),
                Some(join_response::Message::Start(start))
                    if let Some(attempt) = attempt(start.attempt) =>
                {
                    attempt.start(clock::instant(start.at_ns))
                }
                Some(join_response::Message::Window(window))
                    if let Some(attempt) = attempt(window.attempt) =>
                {
                    attempt.window(window)
                }
                Some(join_response::Message::Cancel(cancel))
                    if let Some(attempt) = attempt(cancel.attempt) =>
                {
                    attempt.cancel()
                }
                Some(join_response::Message::Finish(_)) => return Ok(()),
                _ => while session.tasks.try_join_next().is_some() {},
            }
        }
    }
}

fn not_joined(status: Status) -> LinkError {
    match status.code() {
        Code::FailedPrecondition | Code::AlreadyExists | Code::Unimplemented => {
            LinkError::Refused(one_line(status.message(), 300))
        }
        _ => LinkError::NotJoined(
            std::error::Error::source(&status).map_or_else(|| status.message().into(), causes),
        ),
    }
}

/// Holds at most a lease's worth of messages: the session ends when the coordinator stops answering.
#[derive(Clone)]
struct Outbox(mpsc::UnboundedSender<JoinRequest>);

impl Outbox {
    fn send(&self, message: join_request::Message) {
        let _ = self.0.send(JoinRequest {
            message: Some(message),
        });
    }

    fn reply(&self, id: u64, answer: Result<Answer, Problem>) {
        self.send(join_request::Message::Reply(Reply {
            id,
            answer: Some(answer.unwrap_or_else(Answer::Problem)),
        }));
    }
}

struct Session<'a> {
    agent: &'a Agent,
    client: FleetServiceClient<Channel>,
    outbox: Outbox,
    attempt: Option<Attempt>,
    tasks: JoinSet<()>,
}

impl Session<'_> {
    fn answer(
        &mut self,
        Call {
            id,
            question,
            traceparent,
        }: Call,
    ) {
        let (outbox, options) = (self.outbox.clone(), self.agent.options.clone());
        match question {
            Some(Question::Clock(_)) => outbox.reply(id, Ok(Answer::ClockNs(clock::now_ns()))),
            Some(Question::Prepare(recipe)) => self
                .prepare(id, recipe, &traceparent)
                .unwrap_or_else(|problem| outbox.reply(id, Err(problem))),
            question => drop(
                self.tasks
                    .spawn(async move { outbox.reply(id, probe(&options, question).await) }),
            ),
        }
    }

    fn prepare(&mut self, id: u64, mut recipe: Recipe, traceparent: &str) -> Result<(), Problem> {
        self.attempt = None;
        let Agent { options, hello } = self.agent;
        let streams: u64 = recipe
            .slots
            .iter()
            .map(|slot| u64::from(slot.in_flight.max(1)))
            .sum();
        if let Some(most) = options
            .max_streams
            .filter(|most| streams > u64::from(*most))
        {
            return Err(problem(
                ProblemKind::Agent,
                format!("{streams} streams are over its --max-streams of {most}."),
            ));
        }
        for target in recipe.targets.values_mut() {
            *target = options.admit(std::mem::take(target))?;
        }
        let span = tracing::info_span!(
            "share",
            agent = hello.name,
            streams = recipe.slots.len() as i64
        );
        let ticket = recipe
            .traffic
            .as_ref()
            .map(|traffic| traffic.rows_ticket)
            .filter(|ticket| *ticket != 0);
        let rows = ticket.map(|ticket| rows(self.client.clone(), ticket));
        let ((attempt, work), outbox, cores) =
            (Attempt::new(recipe), self.outbox.clone(), hello.cores);
        self.attempt = Some(attempt);
        let share = async move {
            let prepared = work.prepare(cores, rows).await;
            outbox.reply(
                id,
                prepared
                    .as_ref()
                    .map(|_| Answer::Ready(Ready {}))
                    .map_err(Problem::clone),
            );
            if let Ok(prepared) = prepared {
                prepared
                    .report(|interval| outbox.send(join_request::Message::Interval(interval)))
                    .await;
            }
        };
        self.tasks
            .spawn(share.instrument(tokenswarm_telemetry::adopt(span, traceparent)));
        Ok(())
    }
}

fn rows(mut client: FleetServiceClient<Channel>, ticket: u64) -> Rows {
    let batches = stream::once(async move {
        client
            .rows(RowsRequest { ticket })
            .await
            .map(tonic::Response::into_inner)
    })
    .try_flatten();
    batches
        .map_ok(|batch| stream::iter(batch.sessions).map(Ok::<_, Status>))
        .try_flatten()
        .map(Result::ok)
        .fuse()
        .boxed()
}

async fn probe(options: &Options, question: Option<Question>) -> Result<Answer, Problem> {
    let probe = |target: Option<Target>| Probe::new(options.admit(target.unwrap_or_default())?);
    match question {
        Some(Question::Discover(asked)) => {
            discover::discover(probe(asked.target)?, asked.trial, asked.long_trial)
                .await
                .map(Answer::Server)
        }
        Some(Question::Calibrate(asked)) => {
            calibrate::calibrate(&probe(asked.target)?, &asked.prompt_tokens, asked.any_size)
                .await
                .map(Answer::Calibration)
        }
        Some(Question::Scrape(target)) => scrape::scrape(&probe(Some(target))?)
            .await
            .map(Answer::Reading),
        Some(Question::Gpus(target)) if !target.metrics_urls.is_empty() => Ok(Answer::Gpus(Gpus {
            gpus: gpu::from_exporters(&probe(Some(target))?).await?,
        })),
        Some(Question::Gpus(_)) if options.reads_gpus => Ok(Answer::Gpus(Gpus {
            gpus: gpu::from_nvidia_smi().await?,
        })),
        Some(Question::Reach(target)) => {
            reach(&probe(Some(target))?).await.map(Answer::RoundTripNs)
        }
        _ => Err(problem(
            ProblemKind::Agent,
            "it doesn't know this call. Upgrade it.",
        )),
    }
}

/// The time to open a TCP connection, to a server that takes this agent's key.
async fn reach(probe: &Probe) -> Result<u64, Problem> {
    let target = &probe.target;
    discover::list_models(probe).await?;
    let unreachable = |error: std::io::Error| target::unreachable(target, &error);
    let route = Route::resolve(&target::parse_url(&target.url)?, &target.ca_certificates)
        .await
        .map_err(unreachable)?
        .without_tls();
    let began = Instant::now();
    route.connect(0).await.map_err(unreachable)?;
    Ok(nanos(began.elapsed()))
}
