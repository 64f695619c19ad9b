//! The requests that waking and driving make.

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use serde_json::{Value, json};

use crate::{
    cluster::{Address, Cluster, Error, Missing, built_in, json::version_of},
    model::{
        FluxKind, Id, Key, REQUESTED_AT, Reason,
        flux::{Applier, FluxAccess, Poke, RESET_AT, SourceFacts},
    },
    support::hash::Digest,
};

/// An object as it was last seen. A write to it fails if it has changed since.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub uid: String,
    pub version: u128,
}

impl From<&SourceFacts> for Sighting {
    fn from(source: &SourceFacts) -> Self {
        Self { uid: source.uid.clone(), version: source.version }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Only find out whether the account may patch the applier.
    Review,
    Poke(Id, Sighting, Poke),
    Artifact(Key, ArtifactWrite),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ArtifactWrite {
    Create(Value),
    /// Makes it the Consumer's, in place of an earlier one of that name.
    Adopt(Sighting, Value),
    SetStatus(Sighting, Value),
    Delete(Sighting),
}

/// On whose behalf Sheaf drives an applier.
#[derive(Clone, Debug, PartialEq)]
pub struct Mandate {
    pub account: Key,
    pub applier: Id,
    /// Of the target that named these two.
    pub target_mark: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the ServiceAccount {} may not patch {}; grant it that, or name another in serviceAccountName", .0.account, .0.applier)]
    NotAllowed(Box<Mandate>),
    #[error("the ServiceAccount {} does not exist; create it and let it patch {}, or name another in serviceAccountName", .0.account, .0.applier)]
    NoAccount(Box<Mandate>),
    #[error("cannot check the rights of its ServiceAccount, and will try again: {0}")]
    Unchecked(Error),
    #[error(transparent)]
    Cluster(#[from] Error),
}

/// How an effect ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It left the object at this version.
    Stored(Option<u128>),
    /// The object was no longer at this version.
    Outdated(Option<u128>),
    Failed,
}

/// The object that was written, if any.
pub type EffectResult = Result<Option<Value>, Failure>;

impl Effect {
    pub fn poke(applier: &Applier, poke: Poke) -> Self {
        Self::Poke(applier.id.clone(), Sighting { uid: applier.uid.clone(), version: applier.version }, poke)
    }

    /// Equal for two effects that are to bring about the same thing.
    pub fn fingerprint(&self) -> u64 {
        let gist = match self {
            Self::Review => Value::Null,
            Self::Poke(_, _, poke) => json!(poke.token),
            Self::Artifact(key, ArtifactWrite::Delete(seen)) => json!([key.name, seen.uid]),
            Self::Artifact(key, ArtifactWrite::Create(body)) => json!([key.name, body]),
            Self::Artifact(_, ArtifactWrite::Adopt(seen, body) | ArtifactWrite::SetStatus(seen, body)) => {
                json!([seen.uid, body])
            }
        };
        Digest::of(gist.to_string()).number()
    }

    /// The version of the object that it was planned on.
    pub fn version(&self) -> Option<u128> {
        match self {
            Self::Review | Self::Artifact(_, ArtifactWrite::Create(_)) => None,
            Self::Poke(_, seen, _)
            | Self::Artifact(
                _,
                ArtifactWrite::Adopt(seen, _) | ArtifactWrite::SetStatus(seen, _) | ArtifactWrite::Delete(seen),
            ) => Some(seen.version),
        }
    }

    pub fn ending(&self, result: &EffectResult) -> Ending {
        match result {
            Ok(written) => Ending::Stored(written.as_ref().map(version_of)),
            // The cluster has moved on, which the watch is about to say.
            Err(Failure::Cluster(Error::Conflict(_) | Error::NotFound { missing: Missing::Object, .. })) => {
                Ending::Outdated(self.version())
            }
            Err(_) => Ending::Failed,
        }
    }

    /// What its result says of its mandate, if anything.
    pub fn access_after(&self, mandate: Mandate, result: &EffectResult) -> Option<FluxAccess> {
        let (reason, message) = match result {
            Ok(_) => (None, String::new()),
            Err(Failure::Cluster(error)) if error.is_unanswered() || self.ending(result) != Ending::Failed => {
                return None;
            }
            Err(refusal @ (Failure::NotAllowed(_) | Failure::NoAccount(_))) => {
                (Some(Reason::TARGET_FORBIDDEN), refusal.to_string())
            }
            Err(Failure::Unchecked(error)) if error.is_unanswered() => return None,
            Err(unchecked @ Failure::Unchecked(_)) => (Some(Reason::TARGET_FORBIDDEN), unchecked.to_string()),
            Err(Failure::Cluster(error)) => {
                let what = match self {
                    Self::Artifact(key, _) => format!("write the ExternalArtifact {key}"),
                    Self::Review | Self::Poke(..) => "ask Flux for a run".to_owned(),
                };
                (Some(Reason::WRITE_REFUSED), format!("cannot {what}, and will try again: {error}"))
            }
        };
        Some(FluxAccess { target: mandate.target_mark, reason, message })
    }

    /// Under a mandate, a poke is sent as its account, and anything else only
    /// if that account could send one.
    pub async fn run(&self, cluster: Cluster, mandate: Option<&Mandate>) -> EffectResult {
        let acting = mandate.map_or_else(|| cluster.clone(), |it| cluster.as_service_account(&it.account));
        if let Some(mandate) = mandate
            && !may_patch(&acting, &mandate.applier).await.map_err(Failure::Unchecked)?
        {
            let (is_missing, mandate) = (cluster.lacks_service_account(&mandate.account).await, mandate.clone().into());
            return Err(if is_missing { Failure::NoAccount(mandate) } else { Failure::NotAllowed(mandate) });
        }
        Ok(match self {
            Self::Review => None,
            Self::Poke(id, seen, poke) => {
                let mut annotations = json!({REQUESTED_AT: poke.token});
                if poke.resets {
                    annotations[RESET_AT] = poke.token.clone().into();
                }
                let address = Address::new(id.kind, id.key.clone());
                Some(acting.merge(&address, &seen.patch("annotations", annotations)).await?)
            }
            Self::Artifact(key, write) => write.send(&cluster, key).await?,
        })
    }
}

impl Sighting {
    fn patch(&self, field: &str, value: Value) -> Value {
        json!({"metadata": {"uid": self.uid, "resourceVersion": self.version.to_string(), field: value}})
    }
}

impl ArtifactWrite {
    async fn send(&self, cluster: &Cluster, key: &Key) -> Result<Option<Value>, Error> {
        let address = Address::new(FluxKind::ExternalArtifact, key.clone());
        match self {
            Self::Create(manifest) => cluster.create(&address.resource, manifest).await.map(Some),
            Self::Adopt(seen, owner) => {
                cluster.merge(&address, &seen.patch("ownerReferences", json!([owner]))).await.map(Some)
            }
            Self::SetStatus(seen, status) => {
                cluster.set_status(&address, &seen.uid, seen.version, status).await.map(Some)
            }
            Self::Delete(seen) => cluster.delete(&address, &seen.uid, &seen.version.to_string()).await.map(|()| None),
        }
    }
}

async fn may_patch(acting: &Cluster, Id { kind, key }: &Id) -> Result<bool, Error> {
    let resource = built_in::<SelfSubjectAccessReview>();
    let attributes = json!({"verb": "patch", "group": kind.group(), "resource": kind.plural(), "namespace": key.namespace, "name": key.name});
    let review = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {}, "spec": {"resourceAttributes": attributes}});
    Ok(acting.create(&resource, &review).await?["status"]["allowed"] == true)
}
