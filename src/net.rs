//! How outgoing HTTP is set up, for Git, the API and downloads alike.

use std::{
    error::Error,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustls::{ClientConfig, RootCertStore};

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
    let roots = if use_tls { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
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

/// A client for a service of Sheaf's or Flux's at `url`. No proxy can reach this machine's loopback.
pub fn direct_client(url: &url::Url) -> Result<reqwest::Client, String> {
    let is_loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    let builder = http_client(url.scheme() == "https")?;
    if is_loopback { builder.no_proxy() } else { builder }.build().map_err(|error| root_cause(&error))
}
