//! Requests to the API server, as plain JSON. kube-rs supplies configuration, TLS and tokens.

use std::time::Duration;

use http::{Method, Request, header};
use kube::core::ApiResource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::cause;
use crate::{
    model::{FluxKind, Key, Kind},
    support::net,
};

pub const FIELD_MANAGER: &str = "sheaf";
const TIMEOUT: Duration = Duration::from_secs(60);
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const PAGE_SIZE: usize = 500;
const MAX_LISTED: usize = 20_000;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Error {
    pub fn other(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string() }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            other => Self::other(format!("cannot reach the Kubernetes API server: {}", cause::of(&other))),
        }
    }
}

/// An error, with what the server said of its cause.
#[derive(Debug)]
pub struct Refusal {
    pub error: Error,
    /// Such as `Invalid` or `NotFound`. It may be empty.
    pub reason: String,
    /// The kind of the object that the error is about, which need not be the one that was sent.
    pub kind: String,
    /// Validation found fault with a field. A policy's denial names none.
    pub names_field: bool,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, reason: String::new(), kind: String::new(), names_field: false }
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else { return Error::from(error).into() };
        let details = status.details.as_ref();
        Self {
            reason: status.reason.clone(),
            kind: details.map(|details| details.kind.clone()).unwrap_or_default(),
            names_field: details.is_some_and(|details| details.causes.iter().any(|cause| !cause.field.is_empty())),
            error: error.into(),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// A kind as the API server routes it.
#[derive(Clone, Debug)]
pub struct Route {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
}

impl Route {
    pub fn new(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into() }
    }

    pub fn prefix(api_version: &str) -> String {
        match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(api_version)),
        }
    }

    /// An empty namespace is the cluster's scope.
    pub fn collection(&self, namespace: &str) -> String {
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", segment(namespace)) };
        format!("{}{scope}/{}", Self::prefix(&self.api_version), segment(&self.plural))
    }

    pub fn object(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(&key.namespace), segment(&key.name))
    }

    pub fn resource(&self) -> ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", &self.api_version));
        ApiResource::from_gvk_with_plural(&kube::core::GroupVersionKind::gvk(group, version, &self.kind), &self.plural)
    }
}

/// Names come from users' manifests, and must stay one part of the path.
fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b':');
    const BUT_DOTS: &AsciiSet = &ESCAPED.remove(b'.');
    utf8_percent_encode(text, if text.starts_with('.') { ESCAPED } else { BUT_DOTS }).to_string()
}

impl From<Kind> for Route {
    fn from(kind: Kind) -> Self {
        Self::new(kind.api_version(), &kind.to_string(), kind.plural())
    }
}

impl From<FluxKind> for Route {
    fn from(kind: FluxKind) -> Self {
        Self::new("source.toolkit.fluxcd.io/v1", kind.names().0, kind.names().1)
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: kube::Client,
    /// Whom to impersonate.
    user: Option<String>,
}

impl Cluster {
    /// The cluster of the kubeconfig, or else the one that this process runs in.
    pub async fn connect() -> Result<Self, Error> {
        net::lend_crypto();
        let config = kube::Config::infer().await.map_err(|error| {
            Error::other(format!("found no cluster ({}); set KUBECONFIG, or run in a pod", cause::of(&error)))
        })?;
        if config.auth_info.impersonate.is_some() {
            return Err(Error::other(
                "the kubeconfig impersonates a user, which would override serviceAccountName; remove \"as\"",
            ));
        }
        Ok(Self { client: kube::Client::try_from(config)?, user: None })
    }

    pub fn as_service_account(&self, account: &Key) -> Self {
        Self { user: Some(format!("system:serviceaccount:{}:{}", account.namespace, account.name)), ..self.clone() }
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value, Error> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        parse(&self.request(request, body).await?)
    }

    async fn request(&self, mut request: http::request::Builder, body: Option<&Value>) -> Result<String, Refusal> {
        if let Some(user) = &self.user {
            request = request.header("impersonate-user", user);
        }
        let request =
            request.body(body.map(Value::to_string).unwrap_or_default().into_bytes()).map_err(Error::other)?;
        let answer = tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await;
        Ok(answer.map_err(|_| Error::other("the Kubernetes API server did not answer in time"))??)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        unless_missing(self.send(Method::GET, path, "application/json", None).await)
    }

    /// The objects of a collection, of which only `metadata` can be relied on. Empty if it does not exist.
    pub async fn list_metadata(&self, collection: &str) -> Result<Vec<Value>, Error> {
        // An aggregated API may know only the whole objects.
        const ACCEPT: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let uri =
                format!("{collection}?limit={PAGE_SIZE}&continue={}", utf8_percent_encode(&next, NON_ALPHANUMERIC));
            let request = Request::get(uri).header(header::ACCEPT, ACCEPT);
            let page = self.request(request, None).await.map_err(Error::from).and_then(|text| parse(&text));
            let Some(mut page) = unless_missing(page)? else { return Ok(items) };
            next = text(&page, "/metadata/continue").to_owned();
            items.extend(page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default());
            if items.len() > MAX_LISTED {
                return Err(Error::other(format!("{collection} has more than {MAX_LISTED} objects")));
            }
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    /// A list with the object of this name, or with none. Its resource version is recent even if the object's is not.
    pub async fn list_one(&self, collection: &str, name: &str) -> Result<Value, Error> {
        self.send(Method::GET, &only(collection, name), "application/json", None).await
    }

    /// The watch events of an object since `resource_version`, and for a second from now.
    pub async fn replay(&self, collection: &str, name: &str, resource_version: &str) -> Result<Vec<Value>, Error> {
        let (only, since) = (only(collection, name), segment(resource_version));
        let request = Request::get(format!("{only}&watch=true&resourceVersion={since}&timeoutSeconds=1"));
        self.request(request, None).await?.lines().map(parse).collect()
    }

    /// What `create` would answer. Nothing is stored.
    pub async fn try_create(&self, collection: &str, object: &Value) -> Result<Value, Error> {
        let path = format!("{collection}?fieldManager={FIELD_MANAGER}&dryRun=All");
        self.send(Method::POST, &path, "application/json", Some(object)).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value, Error> {
        self.send(Method::POST, &format!("{collection}?fieldManager={FIELD_MANAGER}"), "application/json", Some(object))
            .await
    }

    /// A JSON patch, which fails unless the object is still the one with this `uid`.
    pub async fn patch(
        &self,
        path: &str,
        uid: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Result<Value, Error> {
        let guard = serde_json::json!({"op": "test", "path": "/metadata/uid", "value": uid});
        let patch = [guard].into_iter().chain(operations).collect();
        self.send(
            Method::PATCH,
            &format!("{path}?fieldManager={FIELD_MANAGER}"),
            "application/json-patch+json",
            Some(&patch),
        )
        .await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.send(
            Method::PATCH,
            &format!("{path}?fieldManager={FIELD_MANAGER}"),
            "application/merge-patch+json",
            Some(patch),
        )
        .await
    }

    /// Server-side apply, which takes the fields from whoever has them.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value, Error> {
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&force=true");
        self.send(Method::PATCH, &path, APPLY_PATCH, Some(object)).await
    }

    /// What `apply` would answer. Nothing is stored, and an object that would be new has no resource version.
    pub async fn try_apply(&self, path: &str, object: &Value) -> Result<Value, Refusal> {
        let request = Request::patch(format!("{path}?fieldManager={FIELD_MANAGER}&force=true&dryRun=All"));
        Ok(parse(&self.request(request.header(header::CONTENT_TYPE, APPLY_PATCH), Some(object)).await?)?)
    }

    /// Deletes the object as it was read. If it has been changed or replaced since, the answer is 409.
    pub async fn delete(&self, path: &str, uid: &str, resource_version: &str) -> Result<(), Error> {
        let preconditions = serde_json::json!({"uid": uid, "resourceVersion": resource_version});
        let options = serde_json::json!({"propagationPolicy": "Background", "preconditions": preconditions});
        unless_missing(self.send(Method::DELETE, path, "application/json", Some(&options)).await).map(drop)
    }
}

fn parse(answer: &str) -> Result<Value, Error> {
    serde_json::from_str(answer).map_err(|_| Error::other("the Kubernetes API server's answer is not JSON"))
}

fn only(collection: &str, name: &str) -> String {
    format!("{collection}?fieldSelector=metadata.name%3D{}", segment(name))
}

fn unless_missing(answer: Result<Value, Error>) -> Result<Option<Value>, Error> {
    match answer {
        Err(Error { code: Some(404), .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The operation of a JSON patch that sets a field.
pub fn set(pointer: &str, value: impl serde::Serialize) -> Value {
    serde_json::json!({"op": "add", "path": pointer, "value": value})
}

/// The operations that set a status, unless the object has changed since `version`. So what a paused
/// leader sends when it wakes cannot undo its successor's.
pub fn set_status(status: impl serde::Serialize, version: u128) -> [Value; 2] {
    [set("/metadata/resourceVersion", version.to_string()), set("/status", status)]
}

/// The text at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of a list, or none if the value is something else.
pub fn list(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub fn key_of(object: &Value) -> Key {
    Key::new(text(object, "/metadata/namespace"), text(object, "/metadata/name"))
}
