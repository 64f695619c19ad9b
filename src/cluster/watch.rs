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
use tokio::sync::mpsc;

use super::client::{Cluster, Error, Route, key_of};
use crate::model::{Key, Kind};

const MAX_PAUSE: Duration = Duration::from_secs(4);

pub enum Seen {
    Applied(Value),
    Deleted(Key),
    /// A listing has ended. Whatever is not among these is gone.
    Listed(BTreeSet<Key>),
    /// The kind is not installed, or may not be read. A listing follows if that changes.
    Unavailable(Error),
}

pub enum Detail {
    Whole,
    /// Whole, and only those that match a label selector. One that no longer does counts as deleted.
    Labelled(String),
    Metadata,
}

/// Sends each change, with `tag`, until nobody listens.
pub async fn watch<T: Clone>(cluster: Cluster, route: Route, detail: Detail, tag: T, to: mpsc::Sender<(T, Seen)>) {
    // A page is parsed whole, at many times its size.
    let all = watcher::Config::default().page_size(100);
    match detail {
        Detail::Whole => follow::<DynamicObject, T>(cluster, route, all, tag, to).await,
        Detail::Labelled(selector) => follow::<DynamicObject, T>(cluster, route, all.labels(&selector), tag, to).await,
        Detail::Metadata => follow::<PartialObjectMeta<DynamicObject>, T>(cluster, route, all, tag, to).await,
    }
}

async fn follow<K, T: Clone>(
    cluster: Cluster,
    route: Route,
    config: watcher::Config,
    tag: T,
    to: mpsc::Sender<(T, Seen)>,
) where
    K: kube::Resource<DynamicType = ApiResource> + Clone + Serialize + DeserializeOwned + Debug + Send + 'static,
{
    let start =
        || watcher::watcher(Api::<K>::all_with(cluster.client.clone(), &route.resource()), config.clone()).boxed();
    let (mut events, mut listed, mut failures, mut last_error) = (start(), BTreeSet::new(), 0u32, None);
    // Sheaf's own objects keep the record of who set which field, since that tells a hold from a manifest.
    let is_own = route.api_version == Kind::Bundle.api_version();
    let slim = |mut object: K| {
        if !is_own {
            let metadata = object.meta_mut();
            metadata.managed_fields = None;
            metadata
                .annotations
                .as_mut()
                .and_then(|annotations| annotations.remove(crate::model::manifest::LAST_APPLIED));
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
                let object = slim(object);
                listed.insert(key_of(&object));
                Seen::Applied(object)
            }
            Ok(Event::InitDone) => Seen::Listed(std::mem::take(&mut listed)),
            Ok(Event::Apply(object)) => Seen::Applied(slim(object)),
            Ok(Event::Delete(object)) => Seen::Deleted(key_of(&slim(object))),
            Err(error) => {
                let error = explain(error);
                let is_news = last_error.replace(error.message.clone()) != Some(error.message.clone());
                if matches!(error.code, Some(403 | 404)) {
                    events = start();
                    if is_news && to.send((tag.clone(), Seen::Unavailable(error))).await.is_err() {
                        return;
                    }
                } else if is_news && error.code != Some(410) {
                    tracing::warn!(kind = route.kind, %error, "cannot watch; trying again");
                }
                tokio::time::sleep(Duration::from_millis(100 << failures.min(6)).min(MAX_PAUSE)).await;
                failures += 1;
                continue;
            }
        };
        (failures, last_error) = (0, None);
        if to.send((tag.clone(), seen)).await.is_err() {
            return;
        }
    }
}

fn explain(error: watcher::Error) -> Error {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other => Error { code: None, message: other.to_string() },
    }
}
