//! Joins a coordinator over a link, and serves it for as long as the lease holds.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use tokenswarm_common::protocol::AgentInfo;
use tokenswarm_common::text::{causes, one_line};
use tokenswarm_proto::v1::{JoinRequest, JoinResponse, join_request, join_response};
use tokenswarm_proto::{LEASE, MESSAGE_LIMIT};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status, Streaming};

use super::membership::{Client, Membership};
use super::options::Options;
use super::outbox::Outbox;

/// HTTP/2's windows. Rows that wait to be taken fill their own call's, and never the link's. A
/// heartbeat may stand behind a whole window of them, which at 20 kB/s still takes less than the
/// lease.
const CALL_WINDOW: u32 = 64 << 10;
const LINK_WINDOW: u32 = 8 << 20;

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
    info: AgentInfo,
}

impl Agent {
    /// Raises the process's limit on open files.
    pub fn new(options: Options) -> Self {
        Self {
            info: options.describe_agent(),
            options: Arc::new(options),
        }
    }

    /// Serves the coordinator at the other end of `link` until its run is over. All load stops when
    /// this returns.
    pub async fn serve(
        &self,
        link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), LinkError> {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let outbox = Outbox(sender);
        outbox.send(join_request::Message::Hello(self.info.clone()));
        let Ok(joined) = timeout(LEASE * 2, open(link, outgoing)).await else {
            return Err(LinkError::NotJoined("it doesn't answer".into()));
        };
        let (client, mut incoming) = joined?;
        tracing::info!("joined as {}", self.info.name);

        let mut membership = Membership::begin(&self.info, self.options.clone(), client, outbox);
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
            match message {
                Some(join_response::Message::Finish(_)) => return Ok(()),
                Some(message) => membership.obey(message),
                None => {}
            }
        }
    }
}

/// Opens the stream that lasts as long as the agent is part of the fleet.
async fn open(
    link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    outgoing: mpsc::UnboundedReceiver<JoinRequest>,
) -> Result<(Client, Streaming<JoinResponse>), LinkError> {
    // tonic would dial again when a connection ends, but there is only this one link.
    let mut link = Some(TokioIo::new(link));
    let connector =
        tower::service_fn(move |_| std::future::ready(link.take().ok_or("the link has closed")));
    let channel = Endpoint::from_static("http://coordinator")
        .initial_stream_window_size(CALL_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .connect_with_connector(connector)
        .await
        .map_err(|error| LinkError::NotJoined(causes(&error)))?;
    let mut client = Client::new(channel).max_decoding_message_size(MESSAGE_LIMIT);
    let joined = client
        .join(UnboundedReceiverStream::new(outgoing))
        .await
        .map_err(not_joined)?;
    Ok((client, joined.into_inner()))
}

fn not_joined(status: Status) -> LinkError {
    if matches!(
        status.code(),
        Code::FailedPrecondition | Code::AlreadyExists | Code::Unimplemented
    ) {
        return LinkError::Refused(one_line(status.message(), 300));
    }
    match std::error::Error::source(&status) {
        Some(source) => LinkError::NotJoined(causes(source)),
        None => LinkError::NotJoined(status.message().into()),
    }
}
