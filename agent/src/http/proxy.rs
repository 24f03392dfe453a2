//! A tunnel through an HTTP proxy. TLS then runs over the same socket, with the kernel's stamps.

use std::io;

use tokenswarm_common::address::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::framing::{Framing, Part};

pub(super) struct Tunnel {
    request: String,
}

impl Tunnel {
    pub(super) fn new(proxy: &Proxy, to: &Url) -> Self {
        let host = to.host_str().unwrap_or_default();
        let port = to.port_or_known_default().unwrap_or_default();
        let mut request = format!("CONNECT {host}:{port} HTTP/1.1\r\nhost: {host}:{port}\r\n");
        if let Some(login) = proxy.authorization() {
            request += &format!("proxy-authorization: {}\r\n", login.expose());
        }
        Self {
            request: request + "\r\n",
        }
    }

    /// In TLS the client speaks first, so nothing follows the proxy's answer.
    pub(super) async fn open(&self, stream: &mut TcpStream) -> io::Result<()> {
        stream.write_all(self.request.as_bytes()).await?;
        let mut framing = Framing::default();
        let mut buffer = [0; 1024];
        loop {
            let count = stream.read(&mut buffer).await?;
            if count == 0 {
                return Err(io::Error::other("the proxy hung up"));
            }
            if let Some(Part::Head(head)) = framing
                .next(&mut &buffer[..count])
                .map_err(io::Error::other)?
            {
                return match head.status {
                    200..=299 => Ok(()),
                    status => Err(io::Error::other(format!(
                        "the proxy refused a tunnel with HTTP {status}"
                    ))),
                };
            }
        }
    }
}
