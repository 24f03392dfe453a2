//! Makes a fleet's credentials.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::files::{Error, NAMES};
use crate::verifier::FLEET_NAME;

/// A fleet's clocks may be hours apart, so certificates are valid from this long ago.
const BACKDATING: Duration = Duration::from_secs(2 * 24 * 3600);

/// Writes an authority's certificate, and one certificate and key for both sides. The authority's
/// key is never saved, so nobody can sign another. Nothing is overwritten.
pub fn generate(directory: &Path, lifetime: Duration) -> Result<(), Error> {
    let texts = make(lifetime).map_err(Error::at(directory))?;
    let paths = NAMES.map(|name| directory.join(name));
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::at(path)("it exists already. Name a new directory"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .map_err(Error::at(directory))?;
    for (path, text) in paths.iter().zip(texts) {
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(Error::at(path))?;
    }
    Ok(())
}

fn make(lifetime: Duration) -> Result<[String; 3], rcgen::Error> {
    let describe = |name: &str, hosts: Vec<String>| {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = OffsetDateTime::now_utc() - BACKDATING;
        params.not_after = OffsetDateTime::now_utc() + lifetime;
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = describe("tokenswarm fleet authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut member = describe(FLEET_NAME, vec![FLEET_NAME.into()])?;
    let key = KeyPair::generate()?;
    member.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    Ok([
        authority.pem(),
        member.signed_by(&key, &authority)?.pem(),
        key.serialize_pem(),
    ])
}
