//! Lets agents dial in.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokenswarm_credentials::Credentials;
use tokio::net::{TcpListener, TcpStream};

use super::roster::Fleet;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of files, and trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

impl Fleet {
    /// Returns the address that it listens on. With credentials, only their holders get in.
    pub async fn listen(
        &self,
        address: SocketAddr,
        credentials: Option<Credentials>,
    ) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let accepting = self.clone().accept_all(listener, credentials);
        // An agent that stays would otherwise rejoin the run that has just dismissed it.
        tokio::spawn(self.is_over.clone().run_until_cancelled_owned(accepting));
        Ok(address)
    }

    async fn accept_all(self, listener: TcpListener, credentials: Option<Credentials>) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    tokio::spawn(self.clone().greet(stream, peer, credentials.clone()));
                }
                Err(error) => {
                    tracing::warn!("can't accept an agent: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn greet(self, stream: TcpStream, peer: SocketAddr, credentials: Option<Credentials>) {
        let _ = stream.set_nodelay(true);
        let Some(credentials) = credentials else {
            return self.accept(stream);
        };
        let handshake = tokio::time::timeout(HANDSHAKE_PATIENCE, credentials.accept(stream)).await;
        match handshake.map_err(io::Error::from).flatten() {
            Ok(stream) => self.accept(stream),
            // A readiness probe connects and leaves.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => tracing::warn!(
                "refused {}, which lacks this fleet's --credentials: {error}",
                peer.ip()
            ),
        }
    }
}
