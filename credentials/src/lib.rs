//! Mutual TLS for a fleet: a directory with `ca.crt`, `tls.crt` and `tls.key`, as in a Kubernetes
//! Secret.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod generate;
mod verifier;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

pub use generate::generate;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use verifier::Verifier;

/// The name in a generated certificate. Any coordinator may show it, whatever its host is called.
const FLEET_NAME: &str = "tokenswarm";

const FILE_LIMIT: u64 = 1024 * 1024;

/// A file that can't be read, written or used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Error {
    fn at<E: ToString>(path: &Path) -> impl Fn(E) -> Self {
        |cause| Self {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}

/// One side's proof of belonging to a fleet, and its test of the other side's.
#[derive(Clone)]
pub struct Credentials {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Credentials {
    /// Reads the three files.
    pub fn load(directory: &Path) -> Result<Self, Error> {
        let [authority, certificate, key] =
            ["ca.crt", "tls.crt", "tls.key"].map(|name| directory.join(name));
        let mut roots = RootCertStore::empty();
        for root in certificates(&read_certificates(&authority)?) {
            roots.add(root).map_err(Error::at(&authority))?;
        }
        let chain = certificates(&read_certificates(&certificate)?);
        let secret = PrivateKeyDer::from_pem_slice(&read_pem(&key)?)
            .map_err(|_| Error::at(&key)("it holds no unencrypted private key as PEM"))?;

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
                let _ = tokio::time::timeout(
                    std::time::Duration::from_millis(500),
                    tokio::io::copy(&mut stream, &mut sink),
                )
                .await;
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

/// A client that trusts the certificates in `pem`, and the system's if `with_system`, which take a
/// while to read.
///
/// A server may also show one of those in `pem` as its own. Self-signed certificates are usually
/// marked as authorities, which would otherwise rule that out.
pub fn client_config(pem: &[u8], with_system: bool) -> io::Result<ClientConfig> {
    static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let mut roots = if with_system {
        SYSTEM.clone()
    } else {
        RootCertStore::empty()
    };
    let pinned = certificates(pem);
    pinned
        .iter()
        .try_for_each(|certificate| roots.add(certificate.clone()))
        .map_err(io::Error::other)?;
    let mut config = Verifier {
        roots,
        pinned,
        is_fleet: false,
    }
    .client()
    .map_err(io::Error::other)?
    .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// The certificates in a PEM file, without any key that it also holds.
pub fn read_certificates(path: &Path) -> Result<Vec<u8>, Error> {
    let text = String::from_utf8_lossy(&read_pem(path)?).into_owned();
    let begin = "-----BEGIN CERTIFICATE-----";
    let end = "-----END CERTIFICATE-----";
    let blocks = text
        .split(begin)
        .skip(1)
        .filter_map(|block| block.split_once(end));
    let pem: String = blocks
        .map(|(inside, _)| format!("{begin}{inside}{end}\n"))
        .collect();
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(pem.into_bytes()),
        _ => Err(Error::at(path)("it holds no whole certificate as PEM")),
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(Error::at(path))?;
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(Error::at(path)("it is over 1 MiB"));
    }
    // PEM is ASCII, so this drops byte-order marks and reads UTF-16 too.
    bytes.retain(|byte| (1..128).contains(byte));
    Ok(bytes)
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// ring's own first choice is P-384, with which a handshake costs as much as a hundred chunks.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider {
        kx_groups,
        ..default_provider()
    })
}
