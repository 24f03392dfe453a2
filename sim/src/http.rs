//! Just enough HTTP/1.1, written out so that the faults can break it and the record can use the
//! kernel's stamps.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::settings::Settings;

const HEAD_LIMIT: usize = 64 * 1024;
const BODY_LIMIT: usize = 128 * 1024 * 1024;

/// As long as real engines keep an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) fn acceptor(settings: &Settings) -> io::Result<Option<TlsAcceptor>> {
    let Some((certificate, key)) = settings.tls_cert.as_ref().zip(settings.tls_key.as_ref()) else {
        return Ok(None);
    };
    let wrong = |error| io::Error::other(format!("--tls-cert or --tls-key: {error}"));
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(wrong)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(wrong)?;
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if let Some(authority) = &settings.tls_client_ca {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_file_iter(authority)
                .map_err(io::Error::other)?
                .flatten(),
        );
        clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(io::Error::other)?;
    }
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_client_cert_verifier(clients)
                .with_single_cert(chain, key)
        });
    Ok(Some(Arc::new(config.map_err(io::Error::other)?).into()))
}

/// Accepted connections inherit this from the listener.
pub(crate) fn stamp_arrivals(socket: &impl AsFd) {
    let _ = setsockopt(socket, sockopt::ReceiveTimestamp, &true);
}

pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin {
    /// The socket, if the next byte is still in it.
    fn unread(&self) -> Option<&TcpStream>;
}

impl Transport for TcpStream {
    fn unread(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Transport for TlsStream<TcpStream> {
    fn unread(&self) -> Option<&TcpStream> {
        let (socket, session) = self.get_ref();
        session.wants_read().then_some(socket)
    }
}

pub(crate) struct Incoming {
    pub(crate) received_s: f64,
    pub(crate) path: String,
    pub(crate) query: String,
    pub(crate) authorization: String,
    pub(crate) session: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) traceparent: Option<String>,
    pub(crate) wants_close: bool,
    pub(crate) body: Vec<u8>,
}

pub(crate) struct Connection {
    pub(crate) transport: Box<dyn Transport>,
    pub(crate) number: usize,
    /// HTTP/1.0, which proxies speak by default, has no chunks.
    pub(crate) is_chunked: bool,
}

impl Connection {
    pub(crate) async fn receive(&mut self) -> io::Result<Incoming> {
        let stamp = match self.transport.unread() {
            Some(socket) => {
                tokio::time::timeout(
                    IDLE_LIMIT,
                    socket.async_io(Interest::READABLE, || peek_stamp(socket)),
                )
                .await??
            }
            None => None,
        };
        let received_s = stamp.unwrap_or_else(crate::record::now);
        let mut bytes = Vec::with_capacity(4096);
        while bytes.len() < HEAD_LIMIT && self.transport.read_buf(&mut bytes).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(head_length) =
                head.parse(&bytes).map_err(io::Error::other)?
            else {
                continue;
            };
            let header = |name: &str| {
                let found = head
                    .headers
                    .iter()
                    .find(|header| header.name.eq_ignore_ascii_case(name));
                found.map(|header| String::from_utf8_lossy(header.value).into_owned())
            };
            let length = header("content-length").map_or(Some(0), |length| length.parse().ok());
            let length: usize = length
                .filter(|length| *length <= BODY_LIMIT)
                .ok_or(io::ErrorKind::InvalidData)?;
            self.is_chunked = head.version == Some(1);
            let mut body = bytes[head_length..].to_vec();
            (&mut self.transport)
                .take(length.saturating_sub(body.len()) as u64)
                .read_to_end(&mut body)
                .await?;
            let target = head.path.unwrap_or_default();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            return Ok(Incoming {
                received_s,
                path: path.into(),
                query: query.into(),
                authorization: header("authorization").unwrap_or_default(),
                session: header("x-session"),
                tenant: header("x-tenant"),
                traceparent: header("traceparent"),
                wants_close: !self.is_chunked
                    || header("connection")
                        .is_some_and(|value| value.eq_ignore_ascii_case("close")),
                body,
            });
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    pub(crate) async fn answer(&mut self, status: u16, kind: &str, body: &str) -> io::Result<()> {
        let wait = if status == 429 {
            "retry-after: 7\r\n"
        } else {
            ""
        };
        self.answer_with(status, wait, kind, body).await
    }

    /// `headers` are whole lines.
    pub(crate) async fn answer_with(
        &mut self,
        status: u16,
        headers: &str,
        kind: &str,
        body: &str,
    ) -> io::Result<()> {
        self.write(&format!(
            "HTTP/1.1 {status} -\r\n{headers}content-type: {kind}\r\ncontent-length: \
                 {}\r\n\r\n{body}",
            body.len()
        ))
        .await
    }

    /// `headers` are whole lines.
    pub(crate) async fn begin_stream(&mut self, headers: &str) -> io::Result<()> {
        let framing = if self.is_chunked {
            "transfer-encoding: chunked"
        } else {
            "connection: close"
        };
        self.write(&format!(
            "HTTP/1.1 200 OK\r\n{headers}content-type: text/event-stream\r\n{framing}\r\n\r\n"
        ))
        .await
    }

    /// One write, which also ends the stream if `is_last`.
    pub(crate) async fn stream(&mut self, text: &str, is_last: bool) -> io::Result<()> {
        if !self.is_chunked {
            return self.write(text).await;
        }
        self.write(&format!(
            "{:x}\r\n{text}\r\n{}",
            text.len(),
            if is_last { "0\r\n\r\n" } else { "" }
        ))
        .await
    }

    /// Returns when the client hangs up.
    pub(crate) async fn hang_up(&mut self) -> io::Error {
        while self
            .transport
            .read(&mut [0; 64])
            .await
            .is_ok_and(|count| count > 0)
        {}
        io::ErrorKind::ConnectionAborted.into()
    }

    async fn write(&mut self, text: &str) -> io::Result<()> {
        self.transport.write_all(text.as_bytes()).await?;
        self.transport.flush().await
    }
}

fn peek_stamp(socket: &TcpStream) -> io::Result<Option<f64>> {
    let mut byte = [0];
    let mut control = nix::cmsg_space!(nix::sys::time::TimeVal);
    let mut pieces = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut pieces,
        Some(&mut control),
        MsgFlags::MSG_PEEK,
    )?;
    Ok(message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmTimestamp(time) => {
            Some(time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6)
        }
        _ => None,
    }))
}
