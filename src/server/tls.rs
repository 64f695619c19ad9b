//! A listener's certificate, which is replaced when its files are.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::reload;
use crate::net;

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

// The errors of the PEM parser are dropped, since they may quote a line of the key.
fn config([certificates, key]: &[Vec<u8>; 2]) -> Result<ServerConfig, String> {
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("it must hold certificates in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "its key file must hold an unencrypted key in PEM")?;
    ServerConfig::builder_with_provider(net::crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("{error}; give the server's certificate first, and the key that belongs to it"))
}
