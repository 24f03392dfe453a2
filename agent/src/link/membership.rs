//! One stay in a fleet: does as the coordinator's messages say. Dropping it stops all load.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokenswarm_common::protocol::{AgentInfo, Assignment, Problem, TextOffer};
use tokenswarm_proto::HEARTBEAT;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::fleet_service_client::FleetServiceClient;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{self, join_request, join_response};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::transport::Channel;
use tracing::Instrument;

use super::options::Options;
use super::outbox::Outbox;
use super::questions;
use crate::load::attempt::Attempt;
use crate::load::clock;
use crate::load::feed::Rows;
use crate::prompt::own_text::OwnText;

pub(super) type Client = FleetServiceClient<Channel>;

pub(super) struct Membership<'a> {
    info: &'a AgentInfo,
    options: Arc<Options>,
    client: Client,
    outbox: Outbox,
    attempt: Option<Attempt>,
    tasks: JoinSet<()>,
    /// A run has one, so it is fetched once.
    text: Arc<OnceCell<Arc<OwnText>>>,
}

impl<'a> Membership<'a> {
    /// Starts the heartbeat.
    pub(super) fn begin(
        info: &'a AgentInfo,
        options: Arc<Options>,
        client: Client,
        outbox: Outbox,
    ) -> Self {
        let mut tasks = JoinSet::new();
        tasks.spawn(keep_lease(outbox.clone()));
        Self {
            info,
            options,
            client,
            outbox,
            attempt: None,
            text: Arc::default(),
            tasks,
        }
    }

    pub(super) fn obey(&mut self, message: join_response::Message) {
        use join_response::Message::{Call, Cancel, Start, Window};
        match message {
            Call(call) => self.answer(call),
            Start(start) if let Some(attempt) = self.current(start.attempt) => {
                attempt.start(clock::instant(start.at_ns))
            }
            Window(window) if let Some(attempt) = self.current(window.attempt) => {
                attempt.set_window(window.into())
            }
            Cancel(cancel) if let Some(attempt) = self.current(cancel.attempt) => attempt.cancel(),
            // A heartbeat, or word of an attempt that is over.
            _ => self.forget_ended_tasks(),
        }
    }

    fn current(&self, id: u64) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.id == id)
    }

    fn forget_ended_tasks(&mut self) {
        while self.tasks.try_join_next().is_some() {}
    }

    fn answer(&mut self, call: v1::Call) {
        match call.question {
            Some(Question::Clock(_)) => self
                .outbox
                .reply(call.id, Ok(Answer::ClockNs(clock::now_ns()))),
            Some(Question::Prepare(recipe)) => {
                self.attempt = None;
                match self.admit(recipe) {
                    Ok(assignment) => self.prepare(call.id, assignment, &call.traceparent),
                    Err(problem) => self.outbox.reply(call.id, Err(problem)),
                }
            }
            question => {
                let outbox = self.outbox.clone();
                let options = self.options.clone();
                self.tasks.spawn(async move {
                    outbox.reply(call.id, questions::answer(&options, question).await);
                });
            }
        }
    }

    /// Checks a recipe, and holds it to the operator's limits.
    fn admit(&self, recipe: v1::Recipe) -> Result<Assignment, Problem> {
        let mut assignment = Assignment::try_from(recipe)?;
        let streams: u64 = assignment
            .slots
            .iter()
            .map(|slot| u64::from(slot.in_flight))
            .sum();
        if let Some(most) = self.options.max_streams
            && streams > u64::from(most)
        {
            return Err(Problem::agent(format!(
                "{streams} streams are over its --max-streams of {most}."
            )));
        }
        for target in assignment.targets.values_mut() {
            *target = self.options.admit(std::mem::take(target))?;
        }
        Ok(assignment)
    }

    /// Answers the call once the attempt is ready to start, and then sends its intervals.
    fn prepare(&mut self, call: u64, assignment: Assignment, traceparent: &str) {
        let span = tracing::info_span!(
            "share",
            agent = self.info.name,
            streams = assignment.slots.len() as i64
        );
        let rows = assignment
            .rows_ticket
            .map(|ticket| fetch_rows(self.client.clone(), ticket));
        let outbox = self.outbox.clone();
        let cores = self.info.cores;
        let (offer, kept, client) = (assignment.text, self.text.clone(), self.client.clone());
        let (attempt, work) = Attempt::new(assignment);
        let preparing = async move {
            let text = match offer {
                Some(offer) => Some(
                    kept.get_or_try_init(|| fetch_text(client, offer))
                        .await?
                        .clone(),
                ),
                None => None,
            };
            work.prepare(cores, rows, text).await
        };
        self.attempt = Some(attempt);
        let share = async move {
            match preparing.await {
                Ok(prepared) => {
                    outbox.reply(call, Ok(Answer::Ready(v1::Ready {})));
                    prepared
                        .report(|interval| outbox.send(join_request::Message::Interval(interval)))
                        .await;
                }
                Err(problem) => outbox.reply(call, Err(problem)),
            }
        };
        self.tasks
            .spawn(share.instrument(tokenswarm_telemetry::adopt(span, traceparent)));
    }
}

async fn keep_lease(outbox: Outbox) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        outbox.send(join_request::Message::Heartbeat(v1::Heartbeat {}));
    }
}

async fn fetch_text(client: Client, offer: TextOffer) -> Result<Arc<OwnText>, Problem> {
    let rows: Vec<_> = fetch_rows(client, offer.ticket).collect().await;
    let pieces = rows
        .iter()
        .flatten()
        .filter_map(|row| Some((row.fields.as_str(), row.turns.first()?.prompt_tokens)));
    if pieces.clone().count() != offer.pieces as usize
        || !(1..=offer.pieces).contains(&offer.fine_pieces)
    {
        return Err(Problem::agent("the text of --text didn't arrive whole"));
    }
    Ok(OwnText::new(pieces, offer.fine_pieces as usize).into())
}

fn fetch_rows(mut client: Client, ticket: u64) -> Rows {
    let call = async move {
        client
            .rows(v1::RowsRequest { ticket })
            .await
            .map(tonic::Response::into_inner)
    };
    let batches = stream::once(call).try_flatten();
    let rows = batches
        .map_ok(|batch| stream::iter(batch.sessions).map(Ok::<_, Status>))
        .try_flatten();
    rows.map(Result::ok).fuse().boxed()
}
