//! Makes the cluster show what the store has of one object, and writes only what differs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    announce::Announcer,
    external_artifact::{self, ExternalArtifact},
    holds,
};
use crate::{
    cluster::client::{Cluster, Error, Route, set_status, text},
    model::{self, ConditionStatus, ConditionType, Conditions, Id, Kind, Object, Reason},
    support::clock,
};

const FINALIZER: &str = "sheaf.dev/finalizer";

/// Orders two sightings of one object. Kubernetes guarantees that for versions of one resource.
pub fn version_of(object: &Value) -> u128 {
    text(object, "/metadata/resourceVersion").parse().unwrap_or_default()
}

/// What the bridge must know of a Bundle or a Consumer in the cluster.
#[derive(Clone)]
pub struct InCluster {
    pub uid: String,
    version: u128,
    finalizers: Vec<String>,
    pub is_deleting: bool,
    /// As text, which takes a fraction of the memory.
    status: Arc<str>,
    /// What its `managedFields` must become, while an operator's hold has a manager.
    new_managers: Option<Arc<[Value]>>,
    /// The store has been given it. So if the store lacks it now, its agent has released it.
    pub is_admitted: bool,
}

impl InCluster {
    pub fn of(object: &Value) -> Self {
        Self {
            uid: text(object, "/metadata/uid").to_owned(),
            version: version_of(object),
            finalizers: serde_json::from_value(object["metadata"]["finalizers"].clone()).unwrap_or_default(),
            is_deleting: !object["metadata"]["deletionTimestamp"].is_null(),
            status: object["status"].to_string().into(),
            new_managers: holds::managers_without_holds(object).map(Arc::from),
            is_admitted: false,
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == FINALIZER)
    }

    /// Takes in a later sighting. A deletion counts only once the watch has told the store of it.
    pub fn update(&mut self, seen: Self) {
        let is_admitted = self.is_admitted || seen.is_admitted;
        let is_deleting = self.is_deleting || (seen.is_deleting && seen.is_admitted);
        if seen.version >= self.version {
            *self = seen;
        }
        (self.is_admitted, self.is_deleting) = (is_admitted, is_deleting);
    }
}

pub struct Job {
    pub id: Id,
    pub in_cluster: InCluster,
    pub stored: Option<Object>,
    /// Absent without Flux's CRD; otherwise the one of this name, if there is one.
    pub external_artifact: Option<Option<ExternalArtifact>>,
}

/// What the cluster answered to the writes.
#[derive(Default)]
pub struct Exported {
    pub in_cluster: Option<InCluster>,
    pub external_artifact: Option<ExternalArtifact>,
    pub error: Option<Error>,
}

impl Job {
    pub async fn run(mut self, cluster: Cluster, announcer: Announcer) -> (Id, Exported) {
        let mut exported = Exported::default();
        if let Err(error) = self.secure_holds(&cluster, &mut exported).await {
            exported.error = Some(error);
        }
        if let Err(error) = self.write(&cluster, &announcer, &mut exported).await {
            exported.error = Some(error);
        }
        (self.id, exported)
    }

    /// Takes the holds of operators from their managers, so that no apply removes them.
    async fn secure_holds(&mut self, cluster: &Cluster, exported: &mut Exported) -> Result<(), Error> {
        let InCluster { uid, version, new_managers: Some(managers), .. } = &self.in_cluster else { return Ok(()) };
        let metadata = json!({"uid": uid, "resourceVersion": version.to_string(), "managedFields": **managers});
        let path = Route::from(self.id.kind).object(&self.id.key);
        let written = InCluster::of(&cluster.merge(&path, &json!({"metadata": metadata})).await?);
        exported.in_cluster = Some(written.clone());
        self.in_cluster.update(written);
        Ok(())
    }

    async fn write(&self, cluster: &Cluster, announcer: &Announcer, exported: &mut Exported) -> Result<(), Error> {
        let (path, uid) = (Route::from(self.id.kind).object(&self.id.key), &self.in_cluster.uid);
        let stored = self.stored.as_ref().filter(|stored| stored.metadata().uid == *uid);
        if let Some(finalizers) = self.new_finalizers(stored.is_some()) {
            // The version makes this fail if someone else has changed the list meanwhile.
            let metadata =
                json!({"uid": uid, "resourceVersion": self.in_cluster.version.to_string(), "finalizers": finalizers});
            exported.in_cluster = Some(InCluster::of(&cluster.merge(&path, &json!({"metadata": metadata})).await?));
            return Ok(());
        }
        let shown: Value = serde_json::from_str(&self.in_cluster.status).unwrap_or_default();
        let status = match stored {
            Some(Object::Bundle(bundle)) => {
                let mut status = bundle.status.clone();
                match &self.external_artifact {
                    Some(Some(other)) if !other.is_ours => status.conditions = with_name_taken(bundle, &shown),
                    Some(own) => match external_artifact::publish(cluster, bundle, own.clone()).await {
                        Ok(None) => {}
                        // Flux's consumers are the ones who wait, so the status goes to the back of
                        // the queue, behind the wave's other ExternalArtifacts.
                        Ok(written) => {
                            exported.external_artifact = written;
                            return Ok(());
                        }
                        Err(error) => exported.error = Some(error),
                    },
                    None => {}
                }
                json!(status)
            }
            Some(Object::Consumer(consumer)) => json!(consumer.status),
            _ => return Ok(()),
        };
        let has_news = status != shown && (!status["conditions"].as_array().is_none_or(Vec::is_empty));
        if let Some(stored) = stored.filter(|_| has_news) {
            let written =
                cluster.patch(&format!("{path}/status"), uid, set_status(&status, self.in_cluster.version)).await?;
            exported.in_cluster = Some(InCluster::of(&written));
            let own = self.external_artifact.iter().flatten().next();
            announcer.announce(stored, &shown, &status, own.filter(|own| own.is_ours && self.id.kind == Kind::Bundle));
        }
        Ok(())
    }

    /// A Consumer has the finalizer from before its first run until its agent has released it.
    fn new_finalizers(&self, is_stored: bool) -> Option<Vec<&str>> {
        let InCluster { finalizers, is_deleting, is_admitted, .. } = &self.in_cluster;
        let others = finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
        match (self.id.kind, self.in_cluster.has_finalizer()) {
            (Kind::Consumer, false) if !is_deleting => Some(others.chain([FINALIZER]).collect()),
            (Kind::Consumer, true) if *is_deleting && *is_admitted && !is_stored => Some(others.collect()),
            _ => None,
        }
    }
}

fn with_name_taken(bundle: &model::Bundle, shown: &Value) -> Conditions {
    let message = format!(
        "the ExternalArtifact {} belongs to someone else; it is published once that is deleted, or rename the Bundle",
        bundle.metadata.key()
    );
    let before: Conditions = serde_json::from_value(shown["conditions"].clone()).unwrap_or_default();
    let blocked = (ConditionType::PUBLISH_BLOCKED, ConditionStatus::True, Reason::NAME_TAKEN, message);
    bundle.status.conditions.joined(before.replaced([blocked], bundle.metadata.generation, clock::now()))
}
