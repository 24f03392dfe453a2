//! Lets agents dial in.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokenswarm_credentials::Credentials;
use tokio::net::{TcpListener, TcpStream};

use super::Fleet;

impl Fleet {
    /// Returns the address that it listens on. With credentials, only their holders get in.
    pub async fn listen(
        &self,
        address: SocketAddr,
        credentials: Option<Credentials>,
    ) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let (address, fleet) = (listener.local_addr()?, self.clone());
        // An agent that stays would otherwise rejoin the run that has just dismissed it.
        tokio::spawn(self.is_over.clone().run_until_cancelled_owned(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, peer)) => drop(tokio::spawn(fleet.clone().greet(
                        stream,
                        peer,
                        credentials.clone(),
                    ))),
                    Err(error) => {
                        tracing::warn!("can't accept an agent: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        }));
        Ok(address)
    }

    async fn greet(self, stream: TcpStream, peer: SocketAddr, credentials: Option<Credentials>) {
        let _ = stream.set_nodelay(true);
        let Some(credentials) = credentials else {
            return self.accept(stream);
        };
        match tokio::time::timeout(Duration::from_secs(10), credentials.accept(stream))
            .await
            .map_err(io::Error::from)
            .flatten()
        {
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
