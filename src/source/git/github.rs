//! Tokens of a GitHub App's installation.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response, StatusCode, header::HeaderValue};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};
use url::Url;

use super::{
    Access, Error, access,
    http::below,
    web::{self, Web},
};
use crate::support::work;

/// A token, and when to renew it. All repositories of one Secret share it.
pub type TokenSlot = Arc<Mutex<Option<(HeaderValue, Instant)>>>;

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    expires_at: Timestamp,
}

pub fn is_app(access: &Access) -> bool {
    access.get("githubAppID").is_some()
}

pub async fn authorization(web: &Web) -> Result<HeaderValue, Error> {
    let slot = web.git.tokens.get_or_insert_with(&web.access.id(), || Ok::<_, Error>(TokenSlot::default()))?;
    let mut slot = slot.lock().await;
    if let Some((header, _)) = slot.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
        return Ok(header.clone());
    }
    let token = issue(web).await.map_err(|error| error.about("cannot get a token for the GitHub App"))?;
    let header = access::basic(b"x-access-token", token.token.as_bytes())
        .ok_or_else(|| Error::authentication("GitHub's token is unusable; check githubAppBaseURL"))?;
    let lifetime = Duration::try_from(token.expires_at.duration_since(Timestamp::now())).unwrap_or_default();
    *slot = Some((header.clone(), Instant::now() + lifetime.min(Duration::from_secs(3600)).mul_f64(0.8)));
    Ok(header)
}

/// A token that was refused may have been revoked, so the next poll gets another.
pub fn forget_token(web: &Web) {
    web.git.tokens.remove(&web.access.id());
}

async fn issue(web: &Web) -> Result<Token, Error> {
    let access = web.access.clone();
    let jwt = work::blocking(move || jwt(&access, Timestamp::now())).await.ok_or_else(|| {
        Error::authentication("githubAppPrivateKey is not an RSA key in PEM form; use the file that GitHub gave")
    })?;
    let text = |key| web.access.text(key).map(str::trim);
    let base = Url::parse(text("githubAppBaseURL").unwrap_or("https://api.github.com"))
        .map_err(|_| Error::authentication("githubAppBaseURL is not a URL; correct it"))?;
    let segment = |key| Some(utf8_percent_encode(text(key)?, ESCAPED).to_string());
    let installation = match segment("githubAppInstallationOwner") {
        Some(owner) => {
            let find = |kind: &str| call(web, Method::GET, below(&base, &format!("{kind}/{owner}/installation")), &jwt);
            let mut response = find("orgs").await?;
            if response.status() == StatusCode::NOT_FOUND {
                response = find("users").await?;
            }
            web::json::<Installation>(accept(response)?).await?.id.to_string()
        }
        None => segment("githubAppInstallationID").unwrap_or_default(),
    };
    let url = below(&base, &format!("app/installations/{installation}/access_tokens"));
    web::json(accept(call(web, Method::POST, url, &jwt).await?)?).await
}

const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

async fn call(web: &Web, method: Method, url: Url, jwt: &str) -> Result<Response, Error> {
    let request = web.request(method, &url).await?.bearer_auth(jwt).header("Accept", "application/vnd.github+json");
    web::execute(request.header("Content-Length", 0)).await
}

fn accept(response: Response) -> Result<Response, Error> {
    let (status, retry_at) = (response.status(), web::retry_after(&response));
    if status.is_success() {
        Ok(response)
    } else if status.is_server_error() || retry_at.is_some() {
        Err(Error { retry_at, ..Error::unreachable(format!("GitHub answered {status}; it will be tried again")) })
    } else {
        Err(Error::authentication(format!("GitHub answered {status}; check the App's id, key and installation")))
    }
}

fn jwt(access: &Access, now: Timestamp) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(access.get("githubAppPrivateKey")?).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        key => RsaKeyPair::from_pkcs8(key.secret_der()),
    };
    let key = key.ok()?;
    // GitHub allows ten minutes; both ends leave room for a clock that is off.
    let claims =
        json!({"iss": access.text("githubAppID")?.trim(), "iat": now.as_second() - 60, "exp": now.as_second() + 480});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let (signed, mut signature) = (parts.join("."), vec![0; key.public().modulus_len()]);
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
