//! Requests to the API server through kube's `Api`, each with a time limit. Objects are plain JSON.

use std::{path::Path, time::Duration};

use futures_util::TryStreamExt;
use http::{HeaderValue, header};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchEvent, WatchParams},
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    core::{ApiResource, DynamicObject, ObjectList, PartialObjectMeta, Request},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Address, Error, address::check_segment, built_in, error::root_cause, json};
use crate::{
    model::Key,
    support::{backoff::Backoff, net},
};

pub const FIELD_MANAGER: &str = "sheaf";
const TIMEOUT: Duration = Duration::from_secs(60);
const BUSY_BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };
/// How often a 503 or a 504 is tried again. An aggregated API that is down answers so for as long as it is.
const UNAVAILABLE_RETRIES: u32 = 6;
const PAGE_SIZE: u32 = 500;
const MAX_LISTED: usize = 20_000;

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: kube::Client,
}

impl Cluster {
    /// The cluster of the kubeconfig, or else the one that this process runs in.
    pub async fn connect() -> Result<Self, Error> {
        net::lend_crypto();
        let config = kube::Config::infer().await.map_err(|error| {
            Error::NoCluster(format!("found no cluster ({}); set KUBECONFIG, or run in a pod", root_cause(&error)))
        })?;
        if config.auth_info.impersonate.is_some() {
            let why = "the kubeconfig impersonates a user, which would override serviceAccountName; remove \"as\"";
            return Err(Error::NoCluster(why.into()));
        }
        Self::with(config)
    }

    /// As kubectl would, whomever the kubeconfig impersonates, for a command that acts as its user. Also gives the
    /// context's name.
    pub async fn connect_as_user(file: Option<&Path>, context: Option<&str>) -> Result<(Self, String), Error> {
        net::lend_crypto();
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            Error::NoCluster(format!("found no cluster ({})", root_cause(error)))
        };
        let kubeconfig = match file.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(kubeconfig) => kubeconfig,
            Err(error) => {
                let in_pod = kube::Config::incluster().ok().filter(|_| file.is_none() && context.is_none());
                return Ok((Self::with(in_pod.ok_or_else(|| unusable(&error))?)?, "this cluster".into()));
            }
        };
        let name = context.map(str::to_owned).or(kubeconfig.current_context.clone());
        let options = KubeConfigOptions { context: name.clone(), ..KubeConfigOptions::default() };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        Ok((Self::with(config.map_err(|error| unusable(&error))?)?, name.unwrap_or_default()))
    }

    fn with(mut config: kube::Config) -> Result<Self, Error> {
        // kube's retries outlast `TIMEOUT`, which would hide the cause of a failure.
        config.default_retry = false;
        Ok(Self { client: kube::Client::try_from(config)? })
    }

    /// That of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Impersonates the account, over the same connections.
    pub fn as_service_account(&self, account: &Key) -> Self {
        let (client, user) =
            (self.client.clone(), format!("system:serviceaccount:{}:{}", account.namespace, account.name));
        let impersonating = tower::service_fn(move |mut request: http::Request<Body>| {
            let (client, user) = (client.clone(), HeaderValue::try_from(&user));
            async move {
                let user = user.map_err(|error| kube::Error::HttpError(error.into()))?;
                request.headers_mut().insert("impersonate-user", user);
                client.send(request).await
            }
        });
        Self { client: kube::Client::new(impersonating, &account.namespace) }
    }

    /// Whether the account is known not to exist. The API server lets anyone who may impersonate act as such an
    /// account, and then only says that it lacks rights.
    pub async fn lacks_service_account(&self, account: &Key) -> bool {
        matches!(self.get(&Address::new(built_in::<ServiceAccount>(), account.clone())).await, Ok(None))
    }

    /// An empty namespace is the whole cluster.
    fn collection(&self, resource: &ApiResource, namespace: &str) -> Result<Api<DynamicObject>, Error> {
        if namespace.is_empty() {
            return Ok(Api::all_with(self.client.clone(), resource));
        }
        check_segment("namespace", namespace)?;
        Ok(Api::namespaced_with(self.client.clone(), namespace, resource))
    }

    fn collection_of(&self, address: &Address) -> Result<Api<DynamicObject>, Error> {
        check_segment("name", &address.key.name)?;
        self.collection(&address.resource, &address.key.namespace)
    }

    pub async fn get(&self, address: &Address) -> Result<Option<Value>, Error> {
        // No object has a name that cannot be part of a path.
        let Ok(api) = self.collection_of(address) else { return Ok(None) };
        let found = unless_missing(send(|| api.get(&address.key.name)).await)?;
        Ok(found.map(|object| json::of(object, &address.resource)))
    }

    /// The objects of a kind, with nothing but `metadata`. Empty if the kind is not served.
    pub async fn list_metadata(&self, resource: &ApiResource, namespace: &str) -> Result<Vec<Value>, Error> {
        let collection = Request::new(self.collection(resource, namespace)?.resource_url());
        let (mut items, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        loop {
            let read_page = || async {
                let mut request = collection.list_metadata(&params).map_err(kube::Error::BuildRequest)?;
                // An aggregated API may serve only whole objects, which kube's request does not accept.
                let either = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
                request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(either));
                self.client.request::<ObjectList<PartialObjectMeta>>(request).await
            };
            let Some(page) = unless_missing(send(read_page).await)? else { return Ok(items) };
            items.extend(page.items.iter().map(|item| json!({"metadata": item.metadata})));
            if items.len() > MAX_LISTED {
                return Err(Error::TooMany { collection: collection.url_path, limit: MAX_LISTED });
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    /// Hands over each object of a kind that has these labels, so that only one page is in memory.
    pub async fn list_each(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selector: &str,
        mut take: impl FnMut(Value),
    ) -> Result<(), Error> {
        let (api, mut params) = (self.collection(resource, namespace)?, ListParams::default().limit(PAGE_SIZE));
        params.label_selector = (!selector.is_empty()).then(|| selector.to_owned());
        for _ in 0..MAX_LISTED / PAGE_SIZE as usize {
            let page = send(|| api.list(&params)).await?;
            page.items.into_iter().for_each(|item| take(json::of(item, resource)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
        Err(Error::TooMany { collection: api.resource_url().to_owned(), limit: MAX_LISTED })
    }

    /// Lets the API server parse a label selector.
    pub async fn try_selector(&self, resource: &ApiResource, selector: &str) -> Result<(), Error> {
        let (api, params) = (self.collection(resource, "")?, ListParams::default().labels(selector).limit(1));
        send(|| api.list(&params)).await.map(drop)
    }

    /// The object, and a resource version that is recent even if the object's own is not. It needs the right to list.
    pub async fn list_one(&self, address: &Address) -> Result<Option<(Value, String)>, Error> {
        let (api, params) = (self.collection_of(address)?, ListParams::default().fields(&only(address)));
        let ObjectList { mut items, metadata, .. } = send(|| api.list(&params)).await?;
        let version = metadata.resource_version.unwrap_or_default();
        Ok(items.pop().map(|object| (json::of(object, &address.resource), version)))
    }

    /// The object as it was when it was deleted, if that happened after `resource_version`. This takes a second.
    pub async fn deleted_since(&self, address: &Address, resource_version: &str) -> Result<Option<Value>, Error> {
        let (api, params) = (self.collection_of(address)?, WatchParams::default().fields(&only(address)).timeout(1));
        let replay = || async {
            let mut events = std::pin::pin!(api.watch(&params, resource_version).await?);
            while let Some(event) = events.try_next().await? {
                match event {
                    WatchEvent::Deleted(object) => return Ok(Some(json::of(object, &address.resource))),
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                    _ => {}
                }
            }
            Ok(None)
        };
        send(replay).await
    }

    pub async fn create(&self, resource: &ApiResource, object: &Value) -> Result<Value, Error> {
        self.post(resource, object, false).await
    }

    /// What `create` would answer. Nothing is stored.
    pub async fn try_create(&self, resource: &ApiResource, object: &Value) -> Result<Value, Error> {
        self.post(resource, object, true).await
    }

    async fn post(&self, resource: &ApiResource, object: &Value, dry_run: bool) -> Result<Value, Error> {
        let api = self.collection(resource, json::text(object, "/metadata/namespace"))?;
        let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) };
        // The parser's message would quote the value.
        let object =
            DynamicObject::deserialize(object).map_err(|_| Error::BadRequest("its metadata is not valid".into()))?;
        Ok(json::of(send(|| api.create(&params, &object)).await?, resource))
    }

    /// A JSON patch, which fails unless the object is still the one with this `uid`.
    pub async fn patch(
        &self,
        address: &Address,
        uid: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Result<Value, Error> {
        self.send_patch(address, own_params(), guarded(uid, operations)?).await
    }

    /// Fails if the object has changed since `version`. So what a paused leader sends when it wakes cannot
    /// undo its successor's status.
    pub async fn set_status(
        &self,
        address: &Address,
        uid: &str,
        version: u128,
        status: &Value,
    ) -> Result<Value, Error> {
        let operations = [json::set("/metadata/resourceVersion", version.to_string()), json::set("/status", status)];
        let (api, params, patch) = (self.collection_of(address)?, own_params(), guarded(uid, operations)?);
        Ok(json::of(send(|| api.patch_status(&address.key.name, &params, &patch)).await?, &address.resource))
    }

    pub async fn merge(&self, address: &Address, patch: &Value) -> Result<Value, Error> {
        self.send_patch(address, own_params(), Patch::Merge(patch)).await
    }

    /// Server-side apply, which takes the fields from whoever has them.
    pub async fn apply(&self, address: &Address, object: &Value) -> Result<Value, Error> {
        self.send_patch(address, own_params().force(), Patch::Apply(object)).await
    }

    /// What `apply` would answer. Nothing is stored, and an object that would be new has no resource version.
    pub async fn try_apply(&self, address: &Address, object: &Value) -> Result<Value, Error> {
        self.send_patch(address, own_params().force().dry_run(), Patch::Apply(object)).await
    }

    async fn send_patch(&self, address: &Address, params: PatchParams, patch: Patch<&Value>) -> Result<Value, Error> {
        let api = self.collection_of(address)?;
        Ok(json::of(send(|| api.patch(&address.key.name, &params, &patch)).await?, &address.resource))
    }

    /// Deletes the object as it was read. If it has been changed or replaced since, that is a conflict.
    pub async fn delete(&self, address: &Address, uid: &str, resource_version: &str) -> Result<(), Error> {
        let as_read = Preconditions { uid: Some(uid.into()), resource_version: Some(resource_version.into()) };
        let (api, params) = (self.collection_of(address)?, DeleteParams::background().preconditions(as_read));
        unless_missing(send(|| api.delete(&address.key.name, &params)).await).map(drop)
    }
}

/// Makes a request, and makes it again while the API server says that it is busy.
pub(super) async fn send<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> Result<T, Error> {
    let (deadline, mut failures) = (Instant::now() + TIMEOUT, 0);
    loop {
        let status = match timeout_at(deadline, request()).await.map_err(|_| Error::TimedOut)? {
            Err(kube::Error::Api(status)) => status,
            answer => return Ok(answer?),
        };
        let is_busy = status.code == 429 || (matches!(status.code, 503 | 504) && failures < UNAVAILABLE_RETRIES);
        failures += 1;
        let asked = Duration::from_secs(status.details.as_ref().map_or(0, |it| it.retry_after_seconds).into());
        let next_try = Instant::now() + BUSY_BACKOFF.after(failures).max(asked);
        if !is_busy || next_try >= deadline {
            return Err((*status).into());
        }
        sleep_until(next_try).await;
    }
}

pub(super) fn unless_missing<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

fn own_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

fn guarded<'a>(uid: &str, operations: impl IntoIterator<Item = Value>) -> Result<Patch<&'a Value>, Error> {
    let guard = json!({"op": "test", "path": "/metadata/uid", "value": uid});
    let patch = serde_json::from_value([guard].into_iter().chain(operations).collect());
    patch.map(Patch::Json).map_err(|_| Error::BadRequest("the JSON patch is not valid".into()))
}

fn only(address: &Address) -> String {
    format!("metadata.name={}", address.key.name)
}
