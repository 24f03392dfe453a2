//! One connection to a server, plain or TLS.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokenswarm_common::protocol::Target;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::{Host, Url};

use super::proxy::Tunnel;
use super::socket::Socket;

pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// They lie on the stack, so that sending allocates nothing.
const SLICES_A_WRITE: usize = 16;

/// Between two lookups of a name, while a load runs.
const LOOKUP_PAUSE: Duration = Duration::from_secs(1);

/// Where connections go. The name is looked up off the measuring threads.
pub(crate) struct Route {
    /// The server's, or its proxy's.
    first_hop: Url,
    addresses: watch::Sender<Arc<[SocketAddr]>>,
    /// The lookups end when it is dropped.
    latest: watch::Receiver<Arc<[SocketAddr]>>,
    tunnel: Option<Tunnel>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

fn host_name(url: &Url) -> String {
    match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        host => host.map(|host| host.to_string()).unwrap_or_default(),
    }
}

/// IPv4 first.
async fn look_up(url: &Url) -> io::Result<Arc<[SocketAddr]>> {
    let port = url.port_or_known_default().unwrap_or_default();
    let mut addresses: Vec<_> = tokio::net::lookup_host((host_name(url), port))
        .await?
        .collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses.into())
}

/// One address for each server. A server with both kinds would be there twice, so IPv4 wins.
fn servers(addresses: &[SocketAddr]) -> &[SocketAddr] {
    match addresses.partition_point(SocketAddr::is_ipv4) {
        0 => addresses,
        four => &addresses[..four],
    }
}

/// For the probes and the load alike.
pub(crate) fn tls_config(url: &Url, target: &Target) -> io::Result<ClientConfig> {
    let trusted = &target.ca_certificates;
    let is_https = url.scheme() == "https";
    match &target.client_identity {
        Some(identity) => tokenswarm_credentials::mutual_client_config(
            trusted,
            is_https,
            &identity.certificates,
            identity.key.expose(),
        ),
        None => tokenswarm_credentials::client_config(trusted, is_https),
    }
}

impl Route {
    pub(crate) async fn resolve(url: &Url, target: &Target) -> io::Result<Self> {
        let first_hop = match &target.proxy {
            Some(proxy) => &Url::parse(&proxy.url).map_err(io::Error::other)?,
            None => url,
        };
        let (addresses, latest) = watch::channel(look_up(first_hop).await?);
        let mut route = Self {
            first_hop: first_hop.clone(),
            addresses,
            latest,
            tunnel: None,
            tls: None,
        };
        if url.scheme() == "https" {
            let name = host_name(url).try_into().map_err(io::Error::other)?;
            route.tls = Some((Arc::new(tls_config(url, target)?).into(), name));
            route.tunnel = target.proxy.as_ref().map(|proxy| Tunnel::new(proxy, url));
        }
        Ok(route)
    }

    pub(crate) fn without_tls(self) -> Self {
        Self { tls: None, ..self }
    }

    /// Keeps looking the name up, so that new connections go where it now leads.
    pub(crate) fn follow_name(&self) {
        if self.first_hop.domain().is_none() {
            return;
        }
        let (url, addresses) = (self.first_hop.clone(), self.addresses.clone());
        tokio::spawn(async move {
            while !addresses.is_closed() {
                tokio::time::sleep(LOOKUP_PAUSE).await;
                if let Ok(found) = look_up(&url).await
                    && !found.is_empty()
                {
                    addresses.send_replace(found);
                }
            }
        });
    }

    /// One address for each server that the name lists.
    pub(crate) fn servers(&self) -> Vec<SocketAddr> {
        servers(&self.latest.borrow()).into()
    }

    /// Streams spread over the name's addresses, and each keeps to its own while that one answers.
    pub(crate) async fn connect(&self, stream: u32) -> io::Result<Connection> {
        let addresses = self.latest.borrow().clone();
        let first = stream as usize % servers(&addresses).len().max(1);
        let mut problem = None;
        for address in addresses[first..].iter().chain(&addresses[..first]) {
            match tokio::time::timeout(CONNECT_LIMIT, self.open(*address)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => problem.get_or_insert(error),
                Err(_) => problem.get_or_insert(io::ErrorKind::TimedOut.into()),
            };
        }
        Err(problem.unwrap_or_else(|| io::Error::other("the name has no address")))
    }

    async fn open(&self, address: SocketAddr) -> io::Result<Connection> {
        let mut stream = TcpStream::connect(address).await?;
        if let Some(tunnel) = &self.tunnel {
            tunnel.open(&mut stream).await?;
        }
        let socket = Socket::new(stream)?;
        Ok(Connection(match &self.tls {
            Some((connector, name)) => {
                Stream::Tls(Box::new(connector.connect(name.clone(), socket).await?))
            }
            None => Stream::Plain(socket),
        }))
    }
}

enum Stream {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// All that had arrived on a connection.
pub(crate) struct Arrival {
    pub(crate) length: usize,
    /// When its last byte reached the machine, on the wall clock.
    pub(crate) stamp: Option<Duration>,
    /// The connection ended after these bytes.
    pub(crate) is_last: bool,
}

pub(crate) struct Connection(Stream);

impl Connection {
    fn io(&mut self) -> &mut dyn Io {
        match &mut self.0 {
            Stream::Plain(socket) => socket,
            Stream::Tls(stream) => stream.as_mut(),
        }
    }

    pub(crate) async fn send(&mut self, pieces: &[Bytes]) -> io::Result<()> {
        for group in pieces.chunks(SLICES_A_WRITE) {
            let mut slices = [IoSlice::new(&[]); SLICES_A_WRITE];
            slices
                .iter_mut()
                .zip(group)
                .for_each(|(slice, piece)| *slice = IoSlice::new(piece));
            let mut left = &mut slices[..group.len()];
            while left.iter().any(|slice| !slice.is_empty()) {
                match self.io().write_vectored(left).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => IoSlice::advance_slices(&mut left, written),
                }
            }
        }
        self.io().flush().await
    }

    /// Reads whatever is there. TLS hands it over record by record, which would hide that chunks
    /// had queued up.
    pub(crate) fn poll_receive(
        &mut self,
        context: &mut Context,
        space: &mut [u8],
    ) -> Poll<Arrival> {
        let mut buffer = ReadBuf::new(space);
        let mut is_last = false;
        while !is_last && buffer.remaining() > 0 {
            let before = buffer.filled().len();
            match Pin::new(self.io()).poll_read(context, &mut buffer) {
                Poll::Ready(_) => is_last = buffer.filled().len() == before,
                Poll::Pending if before == 0 => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        let stamp = match &self.0 {
            Stream::Plain(socket) => socket.stamp,
            Stream::Tls(stream) => stream.get_ref().0.stamp,
        };
        Poll::Ready(Arrival {
            length: buffer.filled().len(),
            stamp,
            is_last,
        })
    }

    /// Between requests, anything to read means that the server has hung up.
    pub(crate) fn is_closed(&mut self) -> bool {
        self.poll_receive(&mut Context::from_waker(Waker::noop()), &mut [0])
            .is_ready()
    }
}
