//! TLS to an inference server or a collector.

use std::io;
use std::sync::LazyLock;

use rustls::{ClientConfig, RootCertStore};

use crate::files::certificates;
use crate::verifier::Verifier;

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
    for certificate in &pinned {
        roots.add(certificate.clone()).map_err(io::Error::other)?;
    }
    let verifier = Verifier {
        roots,
        pinned,
        is_fleet: false,
    };
    let mut config = verifier
        .client()
        .map_err(io::Error::other)?
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}
