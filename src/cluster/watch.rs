//! Plain list and watch of one kind in all namespaces, for as long as it takes.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use futures_util::StreamExt;
use kube::{
    Api,
    core::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::mpsc, time::Instant};

use super::{Cluster, Error, json::key_of};
use crate::{
    model::{Key, manifest::LAST_APPLIED},
    support::backoff::Backoff,
};

/// An API server that is starting answers 403 and 404 for a moment. What was listed stands for this long.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(4) };

pub enum Seen {
    Applied(Value),
    Deleted(Key),
    /// A listing has ended. Whatever is not among these is gone.
    Listed(BTreeSet<Key>),
    /// The kind is not installed, or may not be read. A listing follows if that changes.
    Unavailable(Error),
}

pub enum Detail {
    /// Only the objects that match a label selector, which may be empty.
    Metadata { selector: String },
    /// Without the records of who set which field.
    Whole,
    /// With those records, and only the objects that match a label selector, which may be empty.
    /// One that no longer matches counts as deleted.
    WithManagers { selector: String },
}

/// Sends each change, with `tag`, until nobody listens.
pub async fn watch<T: Clone>(
    cluster: Cluster,
    resource: ApiResource,
    detail: Detail,
    tag: T,
    to: mpsc::Sender<(T, Seen)>,
) {
    match detail {
        Detail::Metadata { .. } => follow::<PartialObjectMeta, T>(cluster, resource, detail, tag, to).await,
        _ => follow::<DynamicObject, T>(cluster, resource, detail, tag, to).await,
    }
}

async fn follow<K, T: Clone>(
    cluster: Cluster,
    resource: ApiResource,
    detail: Detail,
    tag: T,
    to: mpsc::Sender<(T, Seen)>,
) where
    K: kube::Resource<DynamicType = ApiResource> + Clone + Serialize + DeserializeOwned + Debug + Send + 'static,
{
    // A page is parsed whole, at many times its size.
    let mut config = watcher::Config::default().page_size(100);
    if let Detail::WithManagers { selector } | Detail::Metadata { selector } = &detail {
        config = config.labels(selector);
    }
    let start = || watcher::watcher(Api::<K>::all_with(cluster.client.clone(), &resource), config.clone()).boxed();
    let (mut events, mut listed, mut failures, mut last_error) = (start(), BTreeSet::new(), 0u32, None);
    let (mut is_listed, mut refused_since, mut failed_at) = (false, None, None::<Instant>);
    let to_json = |mut object: K| {
        if !matches!(detail, Detail::WithManagers { .. }) {
            let metadata = object.meta_mut();
            metadata.managed_fields = None;
            metadata.annotations.as_mut().and_then(|annotations| annotations.remove(LAST_APPLIED));
        }
        serde_json::json!(object)
    };
    while let Some(event) = events.next().await {
        let seen = match event {
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let object = to_json(object);
                listed.insert(key_of(&object));
                Seen::Applied(object)
            }
            Ok(Event::InitDone) => Seen::Listed(std::mem::take(&mut listed)),
            Ok(Event::Apply(object)) => Seen::Applied(to_json(object)),
            Ok(Event::Delete(object)) => Seen::Deleted(key_of(&to_json(object))),
            Err(error) => {
                let error = Error::from(error);
                refused_since.take_if(|_| !matches!(error, Error::Forbidden(_) | Error::NotFound { .. }));
                let is_news = last_error.replace(error.clone()).as_ref() != Some(&error);
                match error {
                    Error::Forbidden(_) | Error::NotFound { .. } => {
                        events = start();
                        let is_lasting = refused_since.get_or_insert_with(Instant::now).elapsed() >= REFUSAL_PATIENCE;
                        if (is_listed && is_lasting) || (!is_listed && is_news) {
                            is_listed = false;
                            if to.send((tag.clone(), Seen::Unavailable(error))).await.is_err() {
                                return;
                            }
                        }
                    }
                    // The watcher lists again by itself.
                    Error::Expired(_) => {}
                    _ if is_news => tracing::warn!(kind = resource.kind, %error, "cannot watch; trying again"),
                    _ => {}
                }
                // A listing that succeeds proves nothing, since the watch after it may be what is refused.
                let is_recent = failed_at.replace(Instant::now()).is_some_and(|at| at.elapsed() < 2 * BACKOFF.longest);
                failures = if is_recent { failures.saturating_add(1) } else { 1 };
                tokio::time::sleep(BACKOFF.after(failures)).await;
                continue;
            }
        };
        (last_error, refused_since) = (None, None);
        is_listed |= matches!(seen, Seen::Listed(_));
        if to.send((tag.clone(), seen)).await.is_err() {
            return;
        }
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => (*status).into(),
            _ => Self::Garbled,
        }
    }
}
