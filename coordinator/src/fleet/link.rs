//! The gRPC service: admits an agent, and holds its lease.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokenswarm_common::text::one_line;
use tokenswarm_proto::v1::fleet_service_server::{FleetService, FleetServiceServer};
use tokenswarm_proto::v1::{
    Finish, Heartbeat, Hello, JoinRequest, JoinResponse, RowsRequest, RowsResponse, join_request,
    join_response,
};
use tokenswarm_proto::{HEARTBEAT, LEASE, MESSAGE_LIMIT, REVISION};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::Connected;
use tonic::{Request, Response, Status, Streaming};

use super::{Event, Fleet, Member};

pub(super) async fn serve(fleet: Fleet, links: mpsc::UnboundedReceiver<Link>) {
    let incoming = UnboundedReceiverStream::new(links).map(Ok::<_, io::Error>);
    // Pings close the connections of agents that have vanished.
    let server = tonic::transport::Server::builder().http2_keepalive_interval(Some(LEASE * 5));
    if let Err(error) = server
        .serve_with_incoming(
            FleetServiceServer::new(Service(fleet)).max_decoding_message_size(MESSAGE_LIMIT),
            incoming,
        )
        .await
    {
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
        self.0
            .offers
            .serve(request.into_inner().ticket)
            .map(Response::new)
            .ok_or_else(|| Status::not_found("no such ticket"))
    }

    async fn join(
        &self,
        request: Request<Streaming<JoinRequest>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let mut incoming = request.into_inner();
        let Ok(Ok(Some(JoinRequest {
            message: Some(join_request::Message::Hello(hello)),
        }))) = timeout(LEASE, incoming.message()).await
        else {
            return Err(Status::invalid_argument("the first message must be Hello"));
        };
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let member = Arc::new(Member::new(tidy(hello), outbox));
        admit(&self.0, &member)
            .await
            .inspect_err(|status| tracing::warn!("refused an agent: {}", status.message()))?;
        let lost = member.lost.clone().cancelled_owned();
        tokio::spawn(attend(self.0.clone(), member, incoming));
        Ok(Response::new(
            UnboundedReceiverStream::new(outgoing)
                .map(Ok)
                .take_until(lost)
                .boxed(),
        ))
    }
}

fn tidy(mut hello: Hello) -> Hello {
    for text in [&mut hello.name, &mut hello.version, &mut hello.platform] {
        *text = one_line(text, 100);
    }
    hello
}

async fn admit(fleet: &Fleet, member: &Arc<Member>) -> Result<(), Status> {
    let Hello {
        name,
        revision,
        version,
        instance,
        ..
    } = &member.hello;
    if *revision != REVISION {
        let ours = env!("CARGO_PKG_VERSION");
        return Err(Status::failed_precondition(format!(
            "{name} is release {version} with protocol revision {revision}, and the coordinator is {ours} with {REVISION}. \
             Run the same release on both"
        )));
    }
    // The name's holder may be this agent on a dead link, or a dead agent whose lease has yet to run out.
    let holder = fleet
        .members()
        .into_iter()
        .find(|other| other.hello.name == *name);
    holder
        .filter(|holder| holder.hello.instance == *instance)
        .inspect(|holder| holder.lost.cancel());
    fleet
        .wait_until(LEASE + HEARTBEAT / 2, |members| {
            members.iter().all(|other| other.hello.name != *name)
        })
        .await;
    let is_admitted = fleet.roster.send_if_modified(|members| {
        members.retain(|other| !other.lost.is_cancelled());
        let place = members.binary_search_by_key(&name, |other| &other.hello.name);
        place
            .map_err(|place| members.insert(place, member.clone()))
            .is_err()
    });
    if !is_admitted {
        return Err(Status::already_exists(format!(
            "the name {name} is taken. Give each agent its own --name"
        )));
    }
    if fleet.is_over.is_cancelled() {
        member.send(join_response::Message::Finish(Finish {}));
    }
    tracing::debug!("agent {name} joined");
    Ok(())
}

async fn attend(fleet: Fleet, member: Arc<Member>, mut incoming: Streaming<JoinRequest>) {
    let (mut heard, mut beats) = (Instant::now(), tokio::time::interval(HEARTBEAT));
    let cause = loop {
        tokio::select! {
            biased;
            () = member.lost.cancelled() => break "it was replaced, or stopped answering",
            _ = beats.tick() => member.send(join_response::Message::Heartbeat(Heartbeat {})),
            message = incoming.message() => {
                let Ok(Some(request)) = message else { break "its link closed" };
                heard = Instant::now();
                match request.message {
                    Some(join_request::Message::Reply(reply)) => member.on_reply(reply),
                    Some(join_request::Message::Interval(interval)) => member.on_event(Event::Interval(interval)),
                    _ => {}
                }
            }
            () = sleep_until(heard + LEASE) => break "it has gone silent",
        }
    };
    fleet
        .roster
        .send_modify(|members| members.retain(|other| !Arc::ptr_eq(other, &member)));
    member.lost.cancel();
    member.on_event(Event::Lost);
    if !fleet.is_over.is_cancelled() {
        tracing::warn!("lost agent {}: {cause}", member.hello.name);
    }
}

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A pipe in memory, a socket, a TLS session or an ssh channel.
pub(super) struct Link(pub(super) Box<dyn Io>);

impl Connected for Link {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
