//! What an operator decides about tokens and TLS.

use std::{net::SocketAddr, path::PathBuf};

use super::{reload, tls::Tls};
use crate::{
    api::access::{Access, Reviewer, Tokens},
    cluster::Cluster,
    support::yaml::encoding,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct Security {
    /// Accept the bearer tokens in this YAML file, which is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Accept only Kubernetes tokens that were issued for this audience [default: the API server's]
    #[arg(long, value_name = "NAME", requires = "kubernetes")]
    token_audience: Option<String>,
    /// Serve the API and webhooks over TLS with this PEM chain, which is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// Serve the API and webhooks without TLS beyond loopback, as behind a proxy or a mesh that encrypts
    #[arg(long)]
    insecure_http: bool,
    /// Serve downloads over TLS with this PEM chain, which is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "artifact_tls_key_file")]
    pub artifact_tls_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "artifact_tls_cert_file")]
    artifact_tls_key_file: Option<PathBuf>,
}

pub struct Credentials {
    pub access: Access,
    pub api_tls: Option<Tls>,
    pub artifact_tls: Option<Tls>,
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Security {
    /// Refuses an API that other machines could use without a token, and listeners that they could overhear.
    pub fn check(&self, api: SocketAddr, webhook: Option<SocketAddr>, has_cluster: bool) -> Result<(), String> {
        if !is_loopback(api) && !has_cluster && self.token_file.is_none() {
            return Err(format!(
                "--listen {api} would let anyone on the network use the API; add --token-file or --kubernetes, or listen on 127.0.0.1"
            ));
        }
        // GitLab sends the webhook's secret itself.
        let listeners = [
            ("--listen", Some(api), "tokens and Secret values"),
            ("--webhook-listen", webhook, "the webhook's secret"),
        ];
        let is_exposed = |address: &SocketAddr| !is_loopback(*address) && self.tls_cert_file.is_none();
        for (flag, address, carried) in listeners {
            if let Some(address) = address.filter(is_exposed).filter(|_| !self.insecure_http) {
                return Err(format!(
                    "{flag} {address} would carry {carried} in the clear; add --tls-cert-file and --tls-key-file, listen on 127.0.0.1, or add --insecure-http if something else encrypts"
                ));
            }
        }
        Ok(())
    }

    pub async fn load(self, cluster: Option<Cluster>) -> anyhow::Result<Credentials> {
        let tokens = match self.token_file {
            Some(file) => Some(
                reload::follow("--token-file", [file], |[bytes]| Tokens::parse(encoding::decode(bytes)?.as_bytes()))
                    .await?,
            ),
            None => None,
        };
        let (certificate, key) = (self.artifact_tls_cert_file, self.artifact_tls_key_file);
        Ok(Credentials {
            access: Access::new(tokens, cluster.map(|cluster| Reviewer::new(cluster, self.token_audience))),
            api_tls: Tls::load("--tls-cert-file", self.tls_cert_file, self.tls_key_file).await?,
            artifact_tls: Tls::load("--artifact-tls-cert-file", certificate, key).await?,
        })
    }
}
