//! The bridge: custom resources in; statuses, Events and ExternalArtifacts out.
//!
//! The cluster owns the specs and the store owns the statuses. An object that the store does not
//! know brings its status along, which is how a lost disk is recovered.

mod announce;
mod commit;
#[cfg(test)]
pub mod crd;
mod export;
mod external_artifact;
mod flux;
mod holds;
mod ingest;
mod intake;
mod members;
mod mirror;
mod requests;
mod run;
mod sources;

use std::time::Duration;

pub use flux::WakeScope;
pub use holds::set_hold;
pub use members::member_writer;
pub use run::Bridge;

use crate::{
    cluster::{Address, Cluster, Error},
    model::{Id, Kind, REQUESTED_AT},
    store::Store,
};

#[derive(Clone)]
pub struct Options {
    pub cluster: Cluster,
    /// Where Flux's notification-controller listens.
    pub events_addr: Option<String>,
    /// Only the objects with these labels are this server's. Empty is all.
    pub selector: String,
    pub wake: WakeScope,
    /// For a `flux` target that names none.
    pub default_service_account: String,
}

impl Options {
    /// Lets the API server judge the selector, so that a typo does not look like an outage.
    pub async fn check(&self) -> anyhow::Result<()> {
        match self.cluster.try_selector(&Kind::Bundle.into(), &self.selector).await {
            Err(error @ Error::BadRequest(_)) => anyhow::bail!("correct --watch-label-selector: {error}"),
            _ => Ok(()),
        }
    }
}

/// Sets the annotation that asks for a run, and waits until the store has it.
pub async fn request_run(cluster: &Cluster, store: &Store, id: &Id) -> anyhow::Result<()> {
    let requested_at = |catalog: &crate::model::catalog::Catalog| {
        catalog.get(id).and_then(|object| object.metadata().requested_at().cloned())
    };
    let before = requested_at(&store.snapshot().catalog);
    let patch = serde_json::json!({"metadata": {"annotations": {REQUESTED_AT: jiff::Timestamp::now().to_string()}}});
    cluster.merge(&Address::new(id.kind, id.key.clone()), &patch).await?;
    let mut snapshots = store.watch();
    let arrived = async { snapshots.wait_for(|snapshot| requested_at(&snapshot.catalog) != before).await.map(drop) };
    Ok(tokio::time::timeout(Duration::from_secs(30), arrived).await??)
}
