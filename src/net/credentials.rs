//! Files of tokens, secrets and certificates, however they were saved. No error quotes them.

use std::borrow::Cow;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// The text, in the encoding that its byte order mark names, or else UTF-8.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err("it is neither UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8"),
    }
}

/// The PEM parser would pass over a block that is indented or follows a byte order mark, as in joined files.
fn pem(bytes: &[u8]) -> Result<String, &'static str> {
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}';
    Ok(text(bytes)?.lines().flat_map(|line| [line.trim_matches(is_padding), "\n"]).collect())
}

pub fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let all = CertificateDer::pem_slice_iter(pem(bytes)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or("it must hold whole certificates in PEM")
}

pub fn private_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    PrivateKeyDer::from_pem_slice(pem(bytes)?.as_bytes()).map_err(|_| "it must hold an unencrypted key in PEM")
}
