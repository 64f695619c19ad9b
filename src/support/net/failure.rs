//! Why a connection failed, as a value that code can decide by.

use std::{error::Error, io};

use rustls::{CertificateError, pki_types::UnixTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The server's certificate cannot be accepted.
    Certificate(CertificateFault),
    /// The server ended TLS with an alert, as one does that wants a client certificate.
    TlsAlert,
    /// What the server sent is not TLS. It may speak plain HTTP.
    NotTls,
    /// Nothing listens at the address.
    Refused,
    TimedOut,
    /// The connection ended in the middle of an exchange.
    Closed,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateFault {
    /// No trusted authority signed it.
    Untrusted,
    Expired,
    NotYetValid,
    /// It is for another host.
    WrongName,
    Other,
}

impl Failure {
    /// Classifies `error` by the first of its causes that rustls, hyper or the system gives a known type.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        causes(error).find_map(Self::of_one).unwrap_or(Self::Other)
    }

    fn of_one(error: &(dyn Error + 'static)) -> Option<Self> {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof,
        };
        if let Some(error) = error.downcast_ref::<rustls::Error>() {
            return match error {
                rustls::Error::InvalidCertificate(why) => Some(Self::Certificate(CertificateFault::of(why))),
                rustls::Error::AlertReceived(_) => Some(Self::TlsAlert),
                rustls::Error::InvalidMessage(_) => Some(Self::NotTls),
                _ => None,
            };
        }
        if let Some(error) = error.downcast_ref::<hyper::Error>() {
            return error.is_incomplete_message().then_some(Self::Closed);
        }
        if let Some(error) = error.downcast_ref::<reqwest::Error>() {
            return error.is_timeout().then_some(Self::TimedOut);
        }
        match error.downcast_ref::<io::Error>()?.kind() {
            ConnectionRefused => Some(Self::Refused),
            TimedOut => Some(Self::TimedOut),
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => Some(Self::Closed),
            _ => None,
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| cause_of(error))
}

/// Plain words for a refused certificate, where rustls has only a variant's name or a count of seconds.
pub(super) fn certificate_in_words(error: &(dyn Error + 'static)) -> Option<String> {
    let rustls::Error::InvalidCertificate(why) = causes(error).find_map(|cause| cause.downcast_ref())? else {
        return None;
    };
    let fault = match CertificateFault::of(why) {
        CertificateFault::Untrusted => "is not from a trusted authority".into(),
        _ => outside_its_dates(why)?,
    };
    Some(format!("the server's certificate {fault}"))
}

/// Completes a sentence about a certificate, if its dates are what is wrong with it.
pub(super) fn outside_its_dates(error: &CertificateError) -> Option<String> {
    let date = |time: &UnixTime| jiff::Timestamp::from_second(time.as_secs().try_into().ok()?).ok();
    match error {
        CertificateError::ExpiredContext { not_after, .. } => Some(format!("expired at {}", date(not_after)?)),
        CertificateError::NotValidYetContext { not_before, .. } => {
            Some(format!("is not valid before {}", date(not_before)?))
        }
        _ => None,
    }
}

/// Like `Error::source`, which passes over the error that an `io::Error` wraps.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

impl CertificateFault {
    pub(super) fn of(error: &CertificateError) -> Self {
        match error {
            // A bad signature comes from an authority that has only its name in common with a trusted one.
            CertificateError::UnknownIssuer | CertificateError::BadSignature => Self::Untrusted,
            error if is_authority_as_server(error) => Self::Untrusted,
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => Self::Expired,
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => Self::NotYetValid,
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => Self::WrongName,
            _ => Self::Other,
        }
    }
}

/// Whether the server showed a certificate that is marked as an authority, as a self-signed one usually is.
pub(super) fn is_authority_as_server(error: &CertificateError) -> bool {
    matches!(error, CertificateError::Other(why) if why.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

#[cfg(test)]
mod tests {
    use std::{process::Command, sync::Arc, time::Duration};

    use rustls::{
        ClientConfig, RootCertStore, ServerConfig, server::WebPkiClientVerifier, time_provider::TimeProvider,
    };
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket, TcpStream},
    };

    use super::{CertificateFault::*, *};
    use crate::support::net::{self, credentials};

    #[derive(Debug)]
    struct DaysAhead(i64);

    impl TimeProvider for DaysAhead {
        fn current_time(&self) -> Option<UnixTime> {
            let seconds = UnixTime::now().as_secs().saturating_add_signed(self.0 * 86_400);
            Some(UnixTime::since_unix_epoch(Duration::from_secs(seconds)))
        }
    }

    /// A key and a self-signed certificate that holds for two days.
    fn self_signed(address: &str, is_authority: bool) -> Vec<u8> {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout - -subj /CN=sheaf \
            -addext subjectAltName=IP:{address} -addext basicConstraints=CA:{is_authority}"
        );
        Command::new("openssl").args(request.split_whitespace()).output().unwrap().stdout
    }

    fn roots(pem: Option<&[u8]>) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem.into_iter().flat_map(|pem| credentials::certificates(pem).unwrap()));
        roots
    }

    fn client(trusted: Option<&[u8]>, days_ahead: i64) -> ClientConfig {
        let builder = ClientConfig::builder_with_details(net::crypto(), Arc::new(DaysAhead(days_ahead)));
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots(trusted))
            .with_no_client_auth()
    }

    async fn failure_of(url: String, tls: ClientConfig) -> Failure {
        let client = net::direct_client_trusting(&url.parse().unwrap(), Some(&tls)).unwrap();
        Failure::of(&client.get(url).send().await.unwrap_err())
    }

    /// How a request fails whose connection `answer` takes.
    async fn failure(scheme: &str, tls: ClientConfig, answer: impl AsyncFnOnce(TcpStream)) -> Failure {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let request = failure_of(format!("{scheme}://{}", listener.local_addr().unwrap()), tls);
        tokio::join!(request, async { answer(listener.accept().await.unwrap().0).await }).0
    }

    /// Reads until the client hangs up, so that no reset overtakes what was sent.
    async fn drain(mut stream: TcpStream) {
        let _ = stream.read_to_end(&mut Vec::new()).await;
    }

    #[tokio::test]
    async fn a_failed_handshake_is_classified() {
        let sound = self_signed("127.0.0.1", false);
        let (authority, misnamed) = (self_signed("127.0.0.1", true), self_signed("127.0.0.2", false));
        for (shown, tls, wants_certificate, expected) in [
            (&sound, client(None, 0), false, Failure::Certificate(Untrusted)),
            (&sound, client(Some(&misnamed), 0), false, Failure::Certificate(Untrusted)),
            (&authority, client(None, 0), false, Failure::Certificate(Untrusted)),
            (&sound, client(Some(&sound), 3), false, Failure::Certificate(Expired)),
            (&sound, client(Some(&sound), -1), false, Failure::Certificate(NotYetValid)),
            (&misnamed, client(Some(&misnamed), 0), false, Failure::Certificate(WrongName)),
            (&sound, client(Some(&sound), 0), true, Failure::TlsAlert),
        ] {
            let clients = match wants_certificate {
                true => WebPkiClientVerifier::builder_with_provider(roots(Some(shown)).into(), net::crypto()).build(),
                false => Ok(WebPkiClientVerifier::no_client_auth()),
            };
            let server = ServerConfig::builder_with_provider(net::crypto()).with_safe_default_protocol_versions();
            let server = server.unwrap().with_client_cert_verifier(clients.unwrap());
            let (chain, key) = (credentials::certificates(shown).unwrap(), credentials::private_key(shown).unwrap());
            let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server.with_single_cert(chain, key).unwrap()));
            let answer = async |stream| drain(acceptor.accept(stream).into_fallible().await.unwrap_err().1).await;
            assert_eq!(failure("https", tls, answer).await, expected);
        }
    }

    #[tokio::test]
    async fn a_failed_connection_is_classified() {
        let in_plain_text = async |mut stream: TcpStream| {
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
            drain(stream).await;
        };
        assert_eq!(failure("https", client(None, 0), in_plain_text).await, Failure::NotTls);
        let hang_up = async |mut stream: TcpStream| drop(stream.read_u8().await);
        assert_eq!(failure("http", client(None, 0), hang_up).await, Failure::Closed);

        let deaf = TcpSocket::new_v4().unwrap();
        deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        assert_eq!(
            failure_of(format!("http://{}", deaf.local_addr().unwrap()), client(None, 0)).await,
            Failure::Refused
        );
    }

    #[test]
    fn the_words_of_a_message_decide_nothing() {
        assert_eq!(Failure::of(&io::Error::other("invalid peer certificate: UnknownIssuer")), Failure::Other);
        let lookalike = rustls::OtherError(Arc::new(io::Error::other("CaUsedAsEndEntity")));
        assert!(!is_authority_as_server(&CertificateError::Other(lookalike)));
    }
}
