//! HTTP requests on behalf of one repository: which may be sent, through what, and with whose credentials.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{self, HeaderValue},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::Url;

use super::{
    Access, Endpoint, Error, ErrorKind, Git,
    access::{may_carry_credentials, secret_in},
    caller, github,
};
use crate::{
    model::git_url::{Address, GitUrl},
    support::{
        hash::Digest,
        net::{self, CertificateFault, Failure, credentials},
        work,
    },
};

pub const MAX_REDIRECTS: usize = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_JSON: usize = 4 << 20;

#[derive(Clone)]
pub struct Web {
    pub git: Arc<Git>,
    pub access: Access,
    /// The URL that the credentials were given for.
    home: Option<Url>,
    /// What the caller's credential helper said, once it has been asked.
    helper_answer: Option<Option<HeaderValue>>,
    /// The last `Authorization` header that was sent.
    sent: Option<HeaderValue>,
}

impl Web {
    pub fn new(git: Arc<Git>, endpoint: &Endpoint) -> Self {
        let home = match &endpoint.url {
            GitUrl::Http(url) => Some(url.clone()),
            _ => None,
        };
        Self { git, access: endpoint.access.clone(), home, helper_answer: None, sent: None }
    }

    /// What the server and the proxy were told in confidence, and may repeat in an error.
    pub fn secrets(&self) -> BTreeSet<String> {
        let of_proxy = self.access.proxy.as_ref().and_then(Url::password);
        let of_proxy = of_proxy.map(|password| percent_decode_str(password).decode_utf8_lossy().into_owned());
        self.sent.as_ref().and_then(secret_in).into_iter().chain(of_proxy).collect()
    }

    fn is_home(&self, url: &Url) -> bool {
        self.home.as_ref().is_some_and(|home| may_carry_credentials(home, url))
    }

    /// A request without `Authorization`. It follows no redirect.
    pub async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, Error> {
        self.git.options.check(&Address::of(url))?;
        let access = if self.is_home(url) { self.access.clone() } else { self.access.without_credentials() };
        let proxy = access.proxy.as_ref().map(|proxy| proxy.as_str().as_bytes());
        let parts = [access.authorities(), access.get("tls.crt"), access.get("tls.key"), proxy];
        let id = Digest::of_parts(parts.map(Option::unwrap_or_default));
        let client = self.git.clients.get_or_insert_async(&id, async { work::blocking(move || client(&access)).await });
        Ok(client.await.map_err(Error::authentication)?.request(method, url.clone()))
    }

    /// Sends a request, with the credentials if they are meant for `url`.
    pub async fn send(
        &mut self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Error> {
        loop {
            let mut request = fill(self.request(method.clone(), url).await?);
            let authorization = if self.is_home(url) { self.authorization().await? } else { None };
            if let Some(authorization) = &authorization {
                request = request.header(header::AUTHORIZATION, authorization);
                self.sent = Some(authorization.clone());
            }
            let response = execute(request).await?;
            let is_refused = response.status() == StatusCode::UNAUTHORIZED && self.is_home(url);
            let Some(home) = self.home.as_ref().filter(|_| is_refused) else { return Ok(response) };
            github::forget_token(self);
            if authorization.is_some() || !self.access.is_callers || self.helper_answer.is_some() {
                return Ok(response);
            }
            if self.helper_answer.insert(caller::credentials(home).await).is_none() {
                return Ok(response);
            }
        }
    }

    async fn authorization(&self) -> Result<Option<HeaderValue>, Error> {
        if github::is_app(&self.access) {
            return github::authorization(self).await.map(Some);
        }
        Ok(self.access.authorization().or_else(|| self.helper_answer.clone().flatten()))
    }

    /// Passes a successful response, and explains any other.
    pub fn accept(&self, response: Response) -> Result<Response, Error> {
        self.failure(&response).map_or(Ok(response), Err)
    }

    /// What the status of a response means, unless it is a success.
    pub fn failure(&self, response: &Response) -> Option<Error> {
        let (status, url) = (response.status(), response.url());
        if status.is_success() {
            return None;
        }
        let has_credentials = self.access.authorization().is_some() || github::is_app(&self.access);
        let wait = retry_after(response);
        let (kind, advice) = match status.as_u16() {
            _ if wait.is_some() => (ErrorKind::Unreachable, "it will be tried again when Retry-After allows".into()),
            401 | 403 if has_credentials && !self.is_home(url) => {
                let advice =
                    format!("it redirected to {}, where the credentials are not sent; use that URL", Address::of(url));
                (ErrorKind::Authentication, advice)
            }
            401 | 403 if has_credentials => {
                let advice = "check the credentials in the Secret, and that they may read this repository";
                (ErrorKind::Authentication, advice.into())
            }
            401 | 403 if self.access.is_callers => {
                let advice = "store credentials with Git's credential helper, or pass the Secret that secretRef names";
                (ErrorKind::Authentication, advice.into())
            }
            401 | 403 => (ErrorKind::Authentication, "name a Secret with credentials in secretRef".into()),
            407 => (ErrorKind::Authentication, "check the proxy's username and password".into()),
            404 => (ErrorKind::Unreachable, "check the URL, and for a private repository the secretRef".into()),
            _ => (ErrorKind::Unreachable, "it will be tried again".into()),
        };
        Some(Error { retry_at: wait, ..Error::new(kind, format!("the server answered {status}; {advice}")) })
    }
}

fn client(access: &Access) -> Result<Client, String> {
    let unusable = |key: &'static str| move |why| format!("cannot use the Secret's {key}: {why}");
    let authorities = access.authorities().map(credentials::certificates).transpose().map_err(unusable("ca.crt"))?;
    let identity = match access.get("tls.crt").zip(access.get("tls.key")) {
        Some((chain, key)) => Some((
            credentials::certificates(chain).map_err(unusable("tls.crt"))?,
            credentials::private_key(key).map_err(unusable("tls.key"))?,
        )),
        None => None,
    };
    let tls = net::tls::config(authorities.unwrap_or_default(), identity)
        .map_err(|error| format!("the Secret's certificates are unusable: {error}; correct them"))?;
    let mut builder = net::http_client(false)?
        .tls_backend_preconfigured(tls)
        // Some hosts speak the smart protocol only to agents whose name starts with "git/".
        .user_agent(concat!("git/2.0 (sheaf ", env!("CARGO_PKG_VERSION"), ")"))
        .redirect(reqwest::redirect::Policy::none());
    if let Some(proxy) = &access.proxy {
        // As in Flux, the proxy resolves the name, which perhaps only it can.
        let proxy = proxy.as_str().replacen("socks5://", "socks5h://", 1);
        builder = builder.proxy(reqwest::Proxy::all(proxy).map_err(|_| "the proxy's address is unusable; correct it")?);
    }
    builder.build().map_err(|error| net::root_cause(&error))
}

pub async fn execute(request: RequestBuilder) -> Result<Response, Error> {
    request.send().await.map_err(|error| {
        let advice = match Failure::of(&error) {
            Failure::Certificate(CertificateFault::Expired | CertificateFault::NotYetValid) => {
                "renew the server's certificate, or correct this machine's clock"
            }
            Failure::Certificate(_) => "check the host's name, and put its authority in the Secret as ca.crt",
            Failure::TlsAlert => "if it wants a client certificate, check tls.crt and tls.key in the Secret",
            _ => "check the URL, the network and any proxy",
        };
        let cause = net::root_cause(&error.without_url());
        Error::unreachable(format!("cannot connect: {cause}; {advice}"))
    })
}

/// Where a redirect leads. It may not give up encryption.
pub fn location(response: &Response) -> Result<Url, Error> {
    let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
    let url = location.and_then(|location| response.url().join(location).ok());
    let mut url = url.filter(|url| ["https", response.url().scheme()].contains(&url.scheme())).ok_or_else(|| {
        Error::unreachable("the server redirected to an unencrypted or unusable address; use a URL that does not")
    })?;
    let _ = (url.set_username(""), url.set_password(None));
    Ok(url)
}

pub fn too_many_redirects() -> Error {
    Error::unreachable(format!("more than {MAX_REDIRECTS} redirects; use the repository's present URL"))
}

pub async fn json<T: DeserializeOwned>(mut response: Response) -> Result<T, Error> {
    let mut body = Vec::new();
    while body.len() <= MAX_JSON
        && let Some(chunk) = response.chunk().await.map_err(|error| Error::broken(&error.without_url()))?
    {
        body.extend(chunk);
    }
    // The parser's message could quote a token.
    serde_json::from_slice(&body).map_err(|_| Error::unreachable("the answer is not the expected JSON; check the URL"))
}

pub fn retry_after(response: &Response) -> Option<Instant> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(std::time::SystemTime::now()).ok()?,
    };
    Some(Instant::now() + wait.min(MAX_RETRY_AFTER))
}
