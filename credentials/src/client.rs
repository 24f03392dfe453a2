//! TLS to an inference server or a collector.

use std::io;
use std::sync::LazyLock;

use rustls::client::WantsClientCert;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use crate::files::certificates;
use crate::verifier::Verifier;

/// A client that trusts the certificates in `pem`, and the system's if `with_system`, which take a
/// while to read.
///
/// A server may also show one of those in `pem` as its own. Self-signed certificates are usually
/// marked as authorities, which would otherwise rule that out.
pub fn client_config(pem: &[u8], with_system: bool) -> io::Result<ClientConfig> {
    Ok(for_http(trusting(pem, with_system)?.with_no_client_auth()))
}

/// A client that shows these certificates to a server that asks. All are PEM.
pub fn mutual_client_config(
    pem: &[u8],
    with_system: bool,
    chain: &[u8],
    key: &str,
) -> io::Result<ClientConfig> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(io::Error::other)?;
    let config = trusting(pem, with_system)?.with_client_auth_cert(certificates(chain), key);
    Ok(for_http(config.map_err(io::Error::other)?))
}

fn for_http(mut config: ClientConfig) -> ClientConfig {
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    config
}

fn trusting(
    pem: &[u8],
    with_system: bool,
) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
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
    for certificate in &pinned {
        roots.add(certificate.clone()).map_err(io::Error::other)?;
    }
    let verifier = Verifier {
        roots,
        pinned,
        is_fleet: false,
    };
    verifier.client().map_err(io::Error::other)
}
