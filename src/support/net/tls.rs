//! TLS with further authorities, and a client certificate.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::failure::{CertificateFault, is_authority_as_server, outside_its_dates};
use crate::support::net;

type Certificates = Vec<CertificateDer<'static>>;

/// Trusts `authorities` beside the system's. Blocks.
pub fn config(
    authorities: Certificates,
    identity: Option<(Certificates, PrivateKeyDer<'static>)>,
) -> Result<ClientConfig, Error> {
    let mut roots = net::SYSTEM_ROOTS.clone();
    authorities.iter().try_for_each(|authority| roots.add(authority.clone()))?;
    let builder = ClientConfig::builder_with_provider(net::crypto()).with_safe_default_protocol_versions()?;
    let builder = if authorities.is_empty() {
        builder.with_root_certificates(roots)
    } else {
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), net::crypto()).build();
        let usual = usual.map_err(|error| Error::General(error.to_string()))?;
        builder.dangerous().with_custom_certificate_verifier(Arc::new(SelfSigned { usual, authorities }))
    };
    match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// How the present lies outside the dates of `certificate`, if it does, with the end of a sentence about that.
pub fn date_fault(certificate: &CertificateDer<'_>) -> Option<(CertificateFault, String)> {
    let (parsed, algorithms) =
        (ParsedCertificate::try_from(certificate).ok()?, net::crypto().signature_verification_algorithms);
    // webpki checks the dates before it looks for an authority.
    match verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &RootCertStore::empty(),
        &[],
        UnixTime::now(),
        algorithms.all,
    ) {
        Err(Error::InvalidCertificate(why)) => Some((CertificateFault::of(&why), outside_its_dates(&why)?)),
        _ => None,
    }
}

/// Also accepts a server whose certificate is itself among the authorities, as Git and Flux do. `openssl req
/// -x509` marks such a certificate as an authority, which webpki refuses for a server.
#[derive(Debug)]
struct SelfSigned {
    usual: Arc<WebPkiServerVerifier>,
    authorities: Certificates,
}

impl ServerCertVerifier for SelfSigned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // webpki has checked the dates by the time that it raises this.
            Err(Error::InvalidCertificate(why))
                if is_authority_as_server(&why)
                    && self.authorities.iter().any(|authority| authority == certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::{process::Command, time::Duration};

    use rustls::pki_types::pem::PemObject;

    use super::*;

    /// `SelfSigned` relies on the order of webpki's checks, which an upgrade could change.
    #[test]
    fn a_self_signed_certificate_holds_only_between_its_dates() {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout - \
            -subj /CN=sheaf -addext subjectAltName=DNS:sheaf -addext basicConstraints=CA:TRUE";
        let pem = Command::new("openssl").args(request.split_whitespace()).output().unwrap().stdout;
        let certificate = CertificateDer::from_pem_slice(&pem).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), net::crypto()).build().unwrap();
        let verifier = SelfSigned { usual, authorities: vec![certificate.clone()] };
        let name = ServerName::try_from("sheaf").unwrap();
        let is_accepted_in = |days: i64| {
            let time = Duration::from_secs(UnixTime::now().as_secs().saturating_add_signed(days * 86_400));
            verifier.verify_server_cert(&certificate, &[], &name, &[], UnixTime::since_unix_epoch(time)).is_ok()
        };
        assert_eq!([-1, 1, 3].map(is_accepted_in), [false, true, false]);
    }
}
