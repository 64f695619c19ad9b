//! How outgoing HTTP is set up, for Git, the API and downloads alike.

use std::{
    error::Error,
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

pub static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// ring lacks post-quantum key exchange, but builds in seconds with nothing but a C compiler.
#[allow(deprecated)]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A client that trusts the system's certificates if it will `use_tls`. Reading those blocks for
/// some milliseconds, once in a process.
pub fn http_client(use_tls: bool) -> Result<reqwest::ClientBuilder, String> {
    trusting(if use_tls { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() })
}

fn trusting(roots: RootCertStore) -> Result<reqwest::ClientBuilder, String> {
    let tls = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("sheaf/", env!("CARGO_PKG_VERSION")))
        .pool_max_idle_per_host(8)
        .connect_timeout(Duration::from_secs(30)))
}

/// The innermost cause, which is the one that says "connection refused" or "unknown issuer".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}

/// A client for a service of Sheaf's or Flux's at `url`.
pub fn direct_client(url: &url::Url) -> Result<reqwest::Client, String> {
    direct_client_trusting(url, None)
}

/// Like `direct_client`, with `roots` in place of the system's.
pub fn direct_client_trusting(url: &url::Url, roots: Option<&RootCertStore>) -> Result<reqwest::Client, String> {
    let builder = roots.cloned().map_or_else(|| http_client(url.scheme() == "https"), trusting)?;
    // No proxy can reach this machine's loopback.
    if is_loopback(url) { builder.no_proxy() } else { builder }.build().map_err(|error| root_cause(&error))
}

/// The system's authorities, and those in a PEM file. Blocks.
pub fn roots_with(file: &Path) -> Result<RootCertStore, String> {
    let pem = std::fs::read(file).map_err(|error| error.to_string())?;
    let mut roots = SYSTEM_ROOTS.clone();
    let (added, _) = roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if added == 0 { Err("it must hold certificates in PEM".into()) } else { Ok(roots) }
}
