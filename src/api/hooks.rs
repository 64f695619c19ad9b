//! Push webhooks. A hook only makes a poll come sooner; nothing that it says is built.

use std::{borrow::Cow, collections::BTreeSet, io, path::Path};

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{
    Problem, Shared,
    body::{self, BodyLimits},
};
use crate::{
    model::{ProblemCode, git_url::GitUrl},
    support::{
        work,
        yaml::{self, encoding},
    },
};

const MAX_BODY: u64 = 8 << 20;

/// Where the senders put a repository's addresses.
const URL_FIELDS: [&str; 13] = [
    // GitHub and Gitea
    "/repository/clone_url",
    "/repository/ssh_url",
    "/repository/html_url",
    // GitLab
    "/project/git_http_url",
    "/project/git_ssh_url",
    "/repository/git_http_url",
    "/repository/git_ssh_url",
    // Bitbucket Cloud, then Data Center
    "/repository/links/html/href",
    "/repository/links/clone/0/href",
    "/repository/links/clone/1/href",
    // Azure DevOps
    "/resource/repository/remoteUrl",
    "/resource/repository/sshUrl",
    // The generic form
    "/url",
];

const READ_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// What a webhook set off.
#[derive(Serialize, JsonSchema)]
pub struct HookReceipt {
    /// How many mirrors of the repository will be polled.
    remotes: usize,
}

/// Blocks.
pub fn read_secret(file: &Path) -> io::Result<Vec<u8>> {
    let secret = encoding::decode(&std::fs::read(file)?).map_err(io::Error::other)?.trim().as_bytes().to_vec();
    if secret.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(secret) }
}

pub async fn receive(
    State(app): Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<HookReceipt>), Problem> {
    let file = (app.settings.git.webhook_secret_file.clone()).ok_or_else(|| {
        Problem::new(ProblemCode::NoSuchRoute, "webhooks are off; start the server with --webhook-secret-file")
    })?;
    // Anyone can send a body, and it must be read whole before its signature can be checked.
    let advice = "the next poll finds the push";
    let size = app.request_limits.max_body_size.min(MAX_BODY);
    let body = body::receive(body, BodyLimits { size: (size, advice), time: (READ_TIMEOUT, advice) }).await?;
    let is_form = is_form(&headers);
    let authentic = work::blocking(move || {
        // Read each time, so that a rotated secret needs no restart.
        let secret = read_secret(&file).map_err(|error| {
            tracing::warn!(%error, "cannot read --webhook-secret-file");
            Problem::new(ProblemCode::Unavailable, "the webhook secret cannot be read; see the server's log")
        })?;
        if !is_authentic(&secret, &headers, &body.bytes) {
            let detail =
                "the signature or the secret is missing or wrong; give the hook the secret in --webhook-secret-file";
            return Err(Problem::new(ProblemCode::Unauthenticated, detail));
        }
        Ok(body)
    });
    let parsed = authentic.await?.parse(if is_form { form_cost } else { yaml::Cost::of_json }, move |body| {
        let event = if is_form { event_in_form(body)? } else { event_in_json(body)? };
        Ok(repositories(&event))
    });
    let (repositories, _) = parsed.await?;
    let remotes = app.bundler.pushed(repositories).await?;
    Ok((StatusCode::ACCEPTED, Json(HookReceipt { remotes })))
}

/// Every comparison is of two MACs, in constant time.
fn is_authentic(secret: &[u8], headers: &HeaderMap, body: &[u8]) -> bool {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let signed = ["x-hub-signature-256", "x-hub-signature", "x-signature"].into_iter().find_map(header);
    let signed =
        signed.and_then(|value| value.split_once('=')).or_else(|| Some(("sha256", header("x-gitea-signature")?)));
    let Some((algorithm, signature)) = signed else {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let expected = hmac::sign(&key, secret);
        return shown_secrets(headers).any(|shown| hmac::verify(&key, &shown, expected.as_ref()).is_ok());
    };
    let algorithm = match algorithm {
        "sha1" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => hmac::HMAC_SHA256,
        "sha512" => hmac::HMAC_SHA512,
        _ => return false,
    };
    hex::decode(signature)
        .is_ok_and(|signature| hmac::verify(&hmac::Key::new(algorithm, secret), body, &signature).is_ok())
}

/// What a sender that cannot sign, such as GitLab or Azure DevOps, offers as the secret itself.
fn shown_secrets(headers: &HeaderMap) -> impl Iterator<Item = Vec<u8>> {
    let fixed = ["x-gitlab-token", "x-sheaf-token"].into_iter().filter_map(|name| headers.get(name));
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| secret_in(value.to_str().ok()?));
    fixed.map(|value| value.as_bytes().to_vec()).chain(authorization)
}

/// The token, or the password of any user, in an `Authorization` header.
fn secret_in(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, given) = authorization.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(given.trim().into()),
        "basic" => STANDARD.decode(given.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}

/// A body with `X-Signature` is always JSON, since it is usually sent with `curl -d`, which calls any body a form.
fn is_form(headers: &HeaderMap) -> bool {
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
    media_type.is_some_and(|it| it.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED.essence_str())
        && !headers.contains_key("x-signature")
}

fn payload(form: &[u8]) -> Option<Cow<'_, str>> {
    url::form_urlencoded::parse(form).find_map(|(name, value)| (name == "payload").then_some(value))
}

fn form_cost(form: &[u8]) -> u64 {
    form.len() as u64 + yaml::Cost::of_json(payload(form).unwrap_or_default().as_bytes())
}

fn event_in_form(form: &[u8]) -> Result<Value, Problem> {
    let missing = || Problem::bad_request("the form has no payload; send JSON with Content-Type: application/json");
    event_in_json(payload(form).ok_or_else(missing)?.as_bytes())
}

fn event_in_json(json: &[u8]) -> Result<Value, Problem> {
    serde_json::from_slice(json)
        .map_err(|_| Problem::bad_request(r#"the body is not JSON; send a push event, or {"url": "<the repository>"}"#))
}

/// The pushed repository in each spelling. A ping may name none.
fn repositories(event: &Value) -> BTreeSet<String> {
    URL_FIELDS.iter().filter_map(|field| GitUrl::parse(event.pointer(field)?.as_str()?).ok()?.repository()).collect()
}
