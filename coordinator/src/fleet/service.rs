//! The gRPC service: admits an agent, and holds its lease.

use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokenswarm_common::protocol::AgentInfo;
use tokenswarm_common::text::one_line;
use tokenswarm_proto::v1::fleet_service_server::{FleetService, FleetServiceServer};
use tokenswarm_proto::v1::join_request::Message;
use tokenswarm_proto::v1::{JoinRequest, JoinResponse, RowsRequest, RowsResponse};
use tokenswarm_proto::{HEARTBEAT, LEASE, MESSAGE_LIMIT, VERSION};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::link::Link;
use super::member::{Event, Member};
use super::roster::Fleet;

impl Fleet {
    /// Starts to serve the protocol. Needs a tokio runtime.
    pub fn start() -> Self {
        let (links, incoming) = mpsc::unbounded_channel();
        let fleet = Self::new(links);
        tokio::spawn(serve(fleet.clone(), incoming));
        fleet
    }
}

async fn serve(fleet: Fleet, links: mpsc::UnboundedReceiver<Link>) {
    let incoming = UnboundedReceiverStream::new(links).map(Ok::<_, io::Error>);
    let service = FleetServiceServer::new(Service(fleet)).max_decoding_message_size(MESSAGE_LIMIT);
    // Pings close the connections of agents that have vanished.
    let server = tonic::transport::Server::builder().http2_keepalive_interval(Some(LEASE * 5));
    if let Err(error) = server.serve_with_incoming(service, incoming).await {
        tracing::error!("the fleet's service ended: {error}");
    }
}

struct Service(Fleet);

#[tonic::async_trait]
impl FleetService for Service {
    type JoinStream = BoxStream<'static, Result<JoinResponse, Status>>;
    type RowsStream = BoxStream<'static, Result<RowsResponse, Status>>;

    async fn rows(
        &self,
        request: Request<RowsRequest>,
    ) -> Result<Response<Self::RowsStream>, Status> {
        match self.0.offers.serve(request.into_inner().ticket) {
            Some(rows) => Ok(Response::new(rows)),
            None => Err(Status::not_found("no such ticket")),
        }
    }

    async fn join(
        &self,
        request: Request<Streaming<JoinRequest>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let mut incoming = request.into_inner();
        let Some(info) = await_hello(&mut incoming).await else {
            return Err(Status::invalid_argument("the first message must be Hello"));
        };
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let member = Arc::new(Member::new(info, outbox));
        if let Err(refusal) = admit(&self.0, &member).await {
            tracing::warn!("refused an agent: {}", refusal.message());
            return Err(refusal);
        }
        let lost = member.lost.clone().cancelled_owned();
        tokio::spawn(hold_lease(self.0.clone(), member, incoming));
        let responses = UnboundedReceiverStream::new(outgoing)
            .map(Ok)
            .take_until(lost);
        Ok(Response::new(responses.boxed()))
    }
}

/// An agent's words go into logs and reports, so they are cut to this many characters.
const LONGEST_NAME: usize = 100;

async fn await_hello(incoming: &mut Streaming<JoinRequest>) -> Option<AgentInfo> {
    let Ok(Ok(Some(request))) = timeout(LEASE, incoming.message()).await else {
        return None;
    };
    let Some(Message::Hello(hello)) = request.message else {
        return None;
    };
    let [version, name, platform] =
        [&hello.version, &hello.name, &hello.platform].map(|text| one_line(text, LONGEST_NAME));
    Some(AgentInfo {
        version,
        name,
        platform,
        ..hello
    })
}

async fn admit(fleet: &Fleet, member: &Arc<Member>) -> Result<(), Status> {
    let AgentInfo {
        name,
        version,
        instance,
        ..
    } = &member.info;
    if version != VERSION {
        return Err(Status::failed_precondition(format!(
            "{name} is version {version}, and the coordinator is {VERSION}. Install {VERSION} on \
             the agent's host, or start the agent with --ssh, which sends the program"
        )));
    }

    // The name's holder may be this agent on a dead link, or a dead agent whose lease has yet to
    // run out.
    for holder in fleet.members() {
        if holder.info.name == *name && holder.info.instance == *instance {
            holder.dismiss();
        }
    }
    let is_name_free =
        |members: &[Arc<Member>]| members.iter().all(|other| other.info.name != *name);
    fleet.wait_until(LEASE + HEARTBEAT / 2, is_name_free).await;

    let is_admitted = fleet.roster.send_if_modified(|members| {
        members.retain(|other| !other.lost.is_cancelled());
        let Err(free_place) = members.binary_search_by_key(&name, |other| &other.info.name) else {
            return false;
        };
        members.insert(free_place, member.clone());
        true
    });
    if !is_admitted {
        return Err(Status::already_exists(format!(
            "the name {name} is taken. Give each agent its own --name"
        )));
    }
    if fleet.is_over.is_cancelled() {
        member.finish();
    }
    tracing::debug!("agent {name} joined");
    Ok(())
}

/// Passes the agent's messages on, until it is lost.
async fn hold_lease(fleet: Fleet, member: Arc<Member>, mut incoming: Streaming<JoinRequest>) {
    let mut last_heard = Instant::now();
    let mut beats = tokio::time::interval(HEARTBEAT);
    let cause = loop {
        tokio::select! {
            biased;
            () = member.lost.cancelled() => break "it was replaced, or stopped answering",
            _ = beats.tick() => member.heartbeat(),
            message = incoming.message() => {
                let Ok(Some(request)) = message else { break "its link closed" };
                last_heard = Instant::now();
                match request.message {
                    Some(Message::Reply(reply)) => member.on_reply(reply),
                    Some(Message::Interval(interval)) => member.on_event(Event::Interval(interval)),
                    Some(Message::Hello(_) | Message::Heartbeat(_)) | None => {}
                }
            }
            () = sleep_until(last_heard + LEASE) => break "it has gone silent",
        }
    };
    fleet
        .roster
        .send_modify(|members| members.retain(|other| !Arc::ptr_eq(other, &member)));
    member.lost.cancel();
    member.on_event(Event::Lost);
    if !fleet.is_over.is_cancelled() {
        tracing::warn!("lost agent {}: {cause}", member.info.name);
    }
}
