//! Certificates and keys in PEM, however they were saved. No error quotes them.

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::support::yaml::encoding;

/// The text with no line indented, since the PEM parser would silently skip an indented block.
fn unindented(bytes: &[u8]) -> Result<String, String> {
    Ok(encoding::decode(bytes)?.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

pub fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(unindented(bytes)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| "it must hold whole certificates in PEM".into())
}

pub fn private_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(unindented(bytes)?.as_bytes())
        .map_err(|_| "it must hold an unencrypted key in PEM".into())
}
