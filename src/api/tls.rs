//! A listener's certificate, which is replaced when its files are.

use std::{io, path::PathBuf, sync::Arc};

use rustls::ServerConfig;
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::reload;
use crate::support::net::{self, CertificateFault, credentials};

#[derive(Clone)]
pub struct Tls(watch::Receiver<Arc<ServerConfig>>);

impl Tls {
    pub async fn load(
        flag: &'static str,
        certificate: Option<PathBuf>,
        key: Option<PathBuf>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(files) = certificate.zip(key) else { return Ok(None) };
        Ok(Some(Self(reload::follow(flag, files.into(), config).await?)))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = self.0.borrow().clone();
        TlsAcceptor::from(config).accept(stream).await
    }
}

fn config([certificates, key]: &[Vec<u8>; 2]) -> Result<ServerConfig, String> {
    let chain = credentials::certificates(certificates)?;
    match chain.first().and_then(net::tls::date_fault) {
        Some((CertificateFault::Expired, why)) => {
            return Err(format!("the certificate {why}; renew it, or correct this machine's clock"));
        }
        // Its issuer's clock may be a little ahead, and a refused file is not read again until it changes.
        Some((_, why)) => tracing::warn!("the certificate {why}, so clients will refuse it until then"),
        None => {}
    }
    let key = credentials::private_key(key).map_err(|why| format!("its key file: {why}"))?;
    ServerConfig::builder_with_provider(net::crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("{error}; give the server's certificate first, and the key that belongs to it"))
}
