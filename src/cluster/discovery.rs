//! Which kinds a cluster serves. Each version of a group is asked on its own, so that one that is down harms no other.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use kube::{
    core::ApiResource,
    discovery::{self, Scope, verbs},
};
use quick_cache::sync::Cache;
use serde_json::Value;

use super::{
    Cluster, Error,
    address::group_version,
    client::{send, unless_missing},
};
use crate::model::{InventoryEntry, group_of};

#[derive(Clone)]
pub struct ServedKind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
    /// Its objects can be listed and deleted.
    is_stored: bool,
}

/// Why the cluster's kinds are not all known.
#[derive(Debug, thiserror::Error)]
#[error("cannot discover the kinds of {api_version}: {cause}")]
pub struct Undiscovered {
    api_version: String,
    pub cause: Error,
}

/// Asks with the agent's own identity, and remembers the kinds of each `apiVersion`.
pub struct Discovery {
    pub cluster: Cluster,
    kinds: Cache<String, Arc<[ServedKind]>>,
}

impl Discovery {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, kinds: Cache::new(256) }
    }

    /// Makes the next question about this version go to the cluster.
    pub fn forget(&self, api_version: &str) {
        self.kinds.remove(api_version);
    }

    pub async fn find(&self, api_version: &str, kind: &str) -> Result<Option<ServedKind>, Error> {
        let search = |kinds: &[ServedKind]| kinds.iter().find(|served| served.resource.kind == kind).cloned();
        if let Some(found) = self.kinds.get(api_version).and_then(|kinds| search(&kinds)) {
            return Ok(Some(found));
        }
        let kinds = self.read_kinds(api_version).await?;
        let found = search(&kinds);
        if !kinds.is_empty() {
            self.kinds.insert(api_version.to_owned(), kinds.into());
        }
        Ok(found)
    }

    /// The entry's kind, in its own version or else in any that is still served.
    pub async fn find_in_any_version(&self, entry: &InventoryEntry) -> Result<Option<ApiResource>, Error> {
        self.find_kind(&entry.api_version, &entry.kind).await
    }

    /// The kind, in this version of its group or else in any.
    pub async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
        let (mut found, group) = (self.find(api_version, kind).await?, group_of(api_version));
        if found.is_none() && !group.is_empty() {
            for api_version in self.api_versions(Some(group)).await? {
                if found.is_none() {
                    found = self.find(&api_version, kind).await?;
                }
            }
        }
        Ok(found.map(|served| served.resource))
    }

    /// Every namespaced kind that can be listed and deleted, in one version each, as the cluster has them now.
    pub async fn namespaced_kinds(&self) -> Result<Vec<ApiResource>, Undiscovered> {
        let named = self.api_versions(None).await;
        let named = named.map_err(|cause| Undiscovered { api_version: "the cluster".into(), cause })?;
        let read = async |api_version: String| {
            self.read_kinds(&api_version).await.map_err(|cause| Undiscovered { api_version, cause })
        };
        let reads: Vec<_> = ["v1".to_owned()].into_iter().chain(named).map(read).collect();
        let kinds: Vec<ServedKind> = stream::iter(reads).buffered(8).try_concat().await?;
        let kinds = kinds.into_iter().filter(|kind| kind.is_namespaced && kind.is_stored).map(|kind| kind.resource);
        // A group lists the version that it prefers first.
        let mut seen = BTreeSet::new();
        Ok(kinds.filter(|resource| seen.insert((resource.group.clone(), resource.plural.clone()))).collect())
    }

    /// The OpenAPI document with the schemas of one version's kinds, once the cluster has published it.
    pub async fn schemas(&self, api_version: &str) -> Result<Option<Value>, Error> {
        let Some(version) = group_version(api_version) else { return Ok(None) };
        let root = if version.group.is_empty() { "api" } else { "apis" };
        // kube has no request for this.
        let read = || async {
            let request = http::Request::get(format!("/openapi/v3/{root}/{api_version}")).body(Vec::new());
            self.cluster.client.request(request.map_err(kube::Error::HttpError)?).await
        };
        unless_missing(send(read).await)
    }

    /// Those of one named group, or of all.
    async fn api_versions(&self, only: Option<&str>) -> Result<Vec<String>, Error> {
        let groups = send(|| self.cluster.client.list_api_groups()).await?.groups.into_iter();
        let versions = groups.filter(|group| only.is_none_or(|name| group.name == name)).flat_map(|it| it.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    /// Empty if the version is not served.
    async fn read_kinds(&self, api_version: &str) -> Result<Vec<ServedKind>, Error> {
        let Some(version) = group_version(api_version) else { return Ok(Vec::new()) };
        let group = unless_missing(send(|| discovery::pinned_group(&self.cluster.client, &version)).await)?;
        let kinds = group.iter().flat_map(|group| group.versioned_resources(&version.version));
        let served = kinds.map(|(resource, capabilities)| ServedKind {
            resource,
            is_namespaced: capabilities.scope == Scope::Namespaced,
            is_stored: [verbs::LIST, verbs::DELETE].iter().all(|verb| capabilities.supports_operation(verb)),
        });
        Ok(served.collect())
    }
}
