//! How outgoing HTTP is set up, for Git, the API and downloads alike.

pub mod tls;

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

/// For the libraries that set TLS up themselves. A program that has chosen its own provider keeps it.
pub fn lend_crypto() {
    let _ = rustls::crypto::CryptoProvider::install_default((*crypto()).clone());
}

/// A client that trusts the system's certificates if it will `use_tls`. Reading those blocks for
/// some milliseconds, once in a process.
pub fn http_client(use_tls: bool) -> Result<reqwest::ClientBuilder, String> {
    let roots = if use_tls { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
    let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    Ok(with_tls(tls.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth()))
}

fn with_tls(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("sheaf/", env!("CARGO_PKG_VERSION")))
        .pool_max_idle_per_host(8)
        .connect_timeout(Duration::from_secs(30))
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

/// Like `direct_client`, with `tls` in place of the usual.
pub fn direct_client_trusting(url: &url::Url, tls: Option<&ClientConfig>) -> Result<reqwest::Client, String> {
    let builder = tls.cloned().map(with_tls).map_or_else(|| http_client(url.scheme() == "https"), Ok)?;
    // No proxy can reach this machine's loopback.
    if is_loopback(url) { builder.no_proxy() } else { builder }.build().map_err(|error| root_cause(&error))
}

/// Trusts the authorities in a PEM file beside the system's. Blocks.
pub fn trusting(file: &Path) -> Result<ClientConfig, String> {
    let pem = std::fs::read(file).map_err(|error| error.to_string())?;
    let authorities: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    let tls = (!authorities.is_empty()).then(|| tls::config(authorities, None).ok()).flatten();
    tls.ok_or_else(|| "it must hold certificates in PEM".into())
}
