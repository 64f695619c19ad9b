//! How outgoing HTTP is set up, for Git, the API and downloads alike.

pub mod credentials;
pub mod download;
mod failure;
pub mod tls;

use std::{
    error::Error,
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use reqwest::redirect::Policy;
use rustls::{ClientConfig, RootCertStore};

pub use failure::{CertificateFault, Failure};

const MAX_REDIRECTS: usize = 10;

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

/// The text of the innermost cause, such as "connection refused", for people to read. Code decides by [`Failure`].
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = || std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string();
    failure::certificate_in_words(error).unwrap_or_else(innermost)
}

pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}

/// A client for the API or Flux's notification-controller at `url`. What it sends stays with that origin.
pub fn direct_client(url: &url::Url) -> Result<reqwest::Client, String> {
    direct_client_trusting(url, None)
}

/// Like `direct_client`, with `tls` in place of the usual.
pub fn direct_client_trusting(url: &url::Url, tls: Option<&ClientConfig>) -> Result<reqwest::Client, String> {
    // A redirect elsewhere would lose the token, but repeat the body.
    let origin = url.origin();
    let same_origin = Policy::custom(move |to| {
        if to.url().origin() == origin && to.previous().len() <= MAX_REDIRECTS { to.follow() } else { to.stop() }
    });
    build(url, tls, same_origin)
}

/// A client that follows any redirect, and so must send nothing confidential.
pub fn download_client(url: &url::Url, tls: Option<&ClientConfig>) -> Result<reqwest::Client, String> {
    build(url, tls, Policy::limited(MAX_REDIRECTS))
}

fn build(url: &url::Url, tls: Option<&ClientConfig>, redirects: Policy) -> Result<reqwest::Client, String> {
    let builder = tls.cloned().map(with_tls).map_or_else(|| http_client(url.scheme() == "https"), Ok)?;
    // No proxy can reach this machine's loopback, and one would see the token.
    let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
    builder.redirect(redirects).build().map_err(|error| root_cause(&error))
}

/// Trusts the authorities in a PEM file beside the system's. Blocks.
pub fn trusting(file: &Path) -> Result<ClientConfig, String> {
    let authorities = credentials::certificates(&std::fs::read(file).map_err(|error| error.to_string())?)?;
    tls::config(authorities, None).map_err(|error| format!("it must hold certificates in PEM: {error}"))
}
