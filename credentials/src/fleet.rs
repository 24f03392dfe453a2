//! Mutual TLS between a coordinator and its agents.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::files::{Error, NAMES, certificates, private_key, read_certificates, read_pem};
use crate::verifier::{Verifier, provider};

/// How long a peer that was refused is given to read why.
const LINGER: Duration = Duration::from_millis(500);

/// One side's proof of belonging to a fleet, and its test of the other side's.
#[derive(Clone)]
pub struct Credentials {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Credentials {
    /// Reads the three files.
    pub fn load(directory: &Path) -> Result<Self, Error> {
        let [authority, certificate, key] = NAMES.map(|name| directory.join(name));
        let mut roots = RootCertStore::empty();
        for root in certificates(&read_certificates(&authority)?) {
            roots.add(root).map_err(Error::at(&authority))?;
        }
        let chain = certificates(&read_certificates(&certificate)?);
        let secret = private_key(&read_pem(&key)?, &key)?;

        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider())
            .build()
            .map_err(Error::at(&authority))?;
        let server =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let server = server.and_then(|server| {
            server
                .with_client_cert_verifier(clients)
                .with_single_cert(chain.clone(), secret.clone_key())
        });
        let mut server = server.map_err(Error::at(&key))?;
        server.alpn_protocols = vec![b"h2".to_vec()];

        let verifier = Verifier {
            roots,
            pinned: chain[..1].to_vec(),
            is_fleet: true,
        };
        let mut client = verifier
            .client()
            .and_then(|client| client.with_client_auth_cert(chain, secret))
            .map_err(Error::at(&key))?;
        client.alpn_protocols = server.alpn_protocols.clone();
        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
        })
    }

    /// The coordinator's side of the handshake.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        match self.acceptor.accept(stream).into_fallible().await {
            Ok(stream) => Ok(stream),
            Err((error, mut stream)) => {
                // Closing with bytes unread resets the connection, and the agent would never see
                // the reason.
                let mut sink = tokio::io::sink();
                let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut sink)).await;
                Err(error)
            }
        }
    }

    /// The agent's side, to a coordinator at `HOST:PORT`.
    pub async fn connect(
        &self,
        address: &str,
        stream: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let host = address
            .rsplit_once(':')
            .map_or(address, |(host, _)| host)
            .trim_matches(['[', ']']);
        self.connector
            .connect(
                ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
                stream,
            )
            .await
    }
}
