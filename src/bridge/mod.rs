//! The bridge: custom resources in; statuses, Events and ExternalArtifacts out.
//!
//! The cluster owns the specs and the store owns the statuses. An object that the store does not
//! know brings its status along, which is how a lost disk is recovered.

mod announce;
#[cfg(test)]
pub mod crd;
mod export;
mod external_artifact;
mod holds;
mod ingest;
mod run;
pub mod sources;

use std::time::Duration;

pub use holds::set_hold;
pub use run::Bridge;

use crate::{
    cluster::{Cluster, client::Route},
    model::{Id, Kind, REQUESTED_AT},
    store::Store,
};

#[derive(Clone)]
pub struct Options {
    pub cluster: Cluster,
    /// Where Flux's notification-controller listens.
    pub events_addr: Option<String>,
    /// Only the Bundles and Consumers with these labels are this server's. Empty is all.
    pub selector: String,
}

impl Options {
    /// Lets the API server judge the selector, so that a typo does not look like an outage.
    pub async fn check(&self) -> anyhow::Result<()> {
        let selector: String = url::form_urlencoded::byte_serialize(self.selector.as_bytes()).collect();
        let bundles = Route::from(Kind::Bundle).collection("");
        match self.cluster.get(&format!("{bundles}?limit=1&labelSelector={selector}")).await {
            Err(error) if error.code == Some(400) => anyhow::bail!("correct --watch-label-selector: {error}"),
            _ => Ok(()),
        }
    }
}

/// Sets the annotation that asks for a run, and waits until that has come round to the store.
pub async fn request_run(cluster: &Cluster, store: &Store, id: &Id) -> anyhow::Result<()> {
    let requested_at = |catalog: &crate::model::catalog::Catalog| {
        catalog.get(id).and_then(|object| object.metadata().requested_at().cloned())
    };
    let before = requested_at(&store.snapshot().catalog);
    let patch = serde_json::json!({"metadata": {"annotations": {REQUESTED_AT: jiff::Timestamp::now().to_string()}}});
    cluster.merge(&Route::from(id.kind).object(&id.key), &patch).await?;
    let mut snapshots = store.watch();
    let arrived = async { snapshots.wait_for(|snapshot| requested_at(&snapshot.catalog) != before).await.map(drop) };
    Ok(tokio::time::timeout(Duration::from_secs(30), arrived).await??)
}
