//! Reads certificates and keys.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The authority, the certificate and its key, as in a Kubernetes Secret.
pub(crate) const NAMES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const FILE_LIMIT: u64 = 1024 * 1024;

/// A file that can't be read, written or used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Error {
    pub(crate) fn at<E: ToString>(path: &Path) -> impl Fn(E) -> Self {
        |cause| Self {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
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

/// The text of a PEM file that holds a private key.
pub fn read_key(path: &Path) -> Result<String, Error> {
    let pem = read_pem(path)?;
    private_key(&pem, path)?;
    Ok(String::from_utf8_lossy(&pem).into())
}

pub(crate) fn private_key(pem: &[u8], path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| Error::at(path)("it holds no unencrypted private key as PEM"))
}

pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>, Error> {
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

pub(crate) fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}
