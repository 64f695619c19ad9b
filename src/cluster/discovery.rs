//! Which kinds a cluster serves, and under which routes.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use quick_cache::sync::Cache;
use serde_json::Value;

use crate::{
    cluster::client::{Cluster, Error, Route, list, text},
    model::{InventoryEntry, Key},
};

/// Which kinds the cluster serves, asked with the agent's own identity.
pub struct Discovery {
    pub cluster: Cluster,
    documents: Cache<String, Arc<Value>>,
}

impl Discovery {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, documents: Cache::new(256) }
    }

    /// Makes the next question about this version go to the cluster.
    pub fn forget(&self, api_version: &str) {
        self.documents.remove(api_version);
    }

    pub async fn has(&self, route: &Route, key: &Key) -> Result<bool, Error> {
        Ok(self.cluster.get(&route.object(key)).await?.is_some())
    }

    /// The kind's route, and whether it is namespaced.
    pub async fn find(&self, api_version: &str, kind: &str) -> Result<Option<(Route, bool)>, Error> {
        let search = |document: &Value| {
            let mut resources = document["resources"].as_array()?.iter();
            let found =
                resources.find(|resource| resource["kind"] == kind && !text(resource, "/name").contains('/'))?;
            Some((Route::new(api_version, kind, text(found, "/name")), found["namespaced"] == true))
        };
        if let Some(found) = self.documents.get(api_version).and_then(|document| search(&document)) {
            return Ok(Some(found));
        }
        let Some(document) = self.cluster.get(&Route::prefix(api_version)).await? else { return Ok(None) };
        let found = search(&document);
        self.documents.insert(api_version.to_owned(), Arc::new(document));
        Ok(found)
    }

    /// Every namespaced kind that can be listed and deleted, in one version each, as the cluster has them now.
    pub async fn namespaced_kinds(&self) -> Result<Vec<Route>, Error> {
        let groups = self.cluster.get("/apis").await?.ok_or_else(|| Error::other("the cluster lists no API groups"))?;
        let versions = list(&groups["groups"]).flat_map(|group| list(&group["versions"]));
        let versions = ["v1"].into_iter().chain(versions.map(|version| text(version, "/groupVersion")));
        let reads: Vec<_> = versions.map(|api_version| self.namespaced_kinds_of(api_version)).collect();
        let mut routes: Vec<Route> = stream::iter(reads).buffered(8).try_concat().await?;
        // A group lists the version that it prefers first.
        let mut seen = BTreeSet::new();
        routes.retain(|route| seen.insert((route.resource().group, route.plural.clone())));
        Ok(routes)
    }

    async fn namespaced_kinds_of(&self, api_version: &str) -> Result<Vec<Route>, Error> {
        let document = self.cluster.get(&Route::prefix(api_version)).await;
        let document = document
            .map_err(|error| Error {
                message: format!("cannot discover the kinds of {api_version}: {error}"),
                ..error
            })?
            .unwrap_or_default();
        let is_wanted = |resource: &&Value| {
            resource["namespaced"] == true
                && !text(resource, "/name").contains('/')
                && ["list", "delete"].iter().all(|wanted| list(&resource["verbs"]).any(|verb| verb == wanted))
        };
        let route = |resource: &Value| Route::new(api_version, text(resource, "/kind"), text(resource, "/name"));
        Ok(list(&document["resources"]).filter(is_wanted).map(route).collect())
    }

    /// In any version that is still served.
    pub async fn find_again(&self, entry: &InventoryEntry) -> Result<Option<Route>, Error> {
        let mut found = self.find(&entry.api_version, &entry.kind).await?;
        if found.is_none() && !entry.group().is_empty() {
            let group = self
                .cluster
                .get(Route::prefix(&format!("{}/", entry.group())).trim_end_matches('/'))
                .await?
                .unwrap_or_default();
            for version in group["versions"].as_array().into_iter().flatten() {
                found = found.or(self.find(text(version, "/groupVersion"), &entry.kind).await?);
            }
        }
        Ok(found.map(|(route, _)| route))
    }
}
